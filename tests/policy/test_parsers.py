"""Any manifest or measure string gives the right value or an `InputError`."""

import json
import shutil
import tracemalloc
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import ROOT
from hypothesis import example, given, settings
from hypothesis import strategies as st

import zoo
from zoo import risk
from zoo.agents.dsac.policy import SquashedPolicy
from zoo.agents.linear.policy import LinearPolicy
from zoo.agents.ppo.policy import ActorPolicy
from zoo.agents.quantile.static_policy import ThresholdPolicy
from zoo.errors import InputError
from zoo.evaluation.loading import resolve_task
from zoo.policy.spaces import describe_space
from zoo.policy.store import hash_policy, save_policy
from zoo.risk.parsing import BUILT_IN_MEASURES, find_import_path

MAX_ALLOCATED_BYTES = 20 * 2**20
FORMAT_1_NAMES = ["actor", "linear", "quantile", "threshold"]
NESTED_SPACE = spaces.Dict(
    a=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]),
    b=spaces.Box(0, np.array([3, 4]), dtype=np.int64),
)
FORMAT_2_POLICIES = {
    "nested": lambda: ActorPolicy(NESTED_SPACE, spaces.MultiDiscrete([2, 2]), hidden=(4,)),
    "image": lambda: SquashedPolicy(
        spaces.Box(0, 255, (8, 8, 1), np.uint8), spaces.Box(-1, 1, (2,)), hidden=(2,)
    ),
    "tiles": lambda: LinearPolicy(spaces.Box(0, 1, (2,)), spaces.Discrete(2), 1.0, 2, 3),
    "static": lambda: ThresholdPolicy(spaces.Discrete(3), spaces.Discrete(2), 1.0, hidden=(4,)),
}
DELETE = object()
EDGE_VALUES = [
    *(DELETE, None, True, False, 0, -1, 1, 3, 0.5, 5000, 10**8, 2**63, 10**400, np.nan, np.inf),
    *("", "1", "nan", "inf", "1e40", "object", "U99999999", "bool", "a:b", "norm:1e9", "\ud800"),
    *([], [0], [5000, 5000], [10**8], [[]], ["a:b"], {}, {"a": 1}),
]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=3), children)
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module", params=[*FORMAT_1_NAMES, *FORMAT_2_POLICIES])
def stored_policy(request, tmp_path_factory):
    """Return a policy directory, and the original text of its manifest."""
    directory = tmp_path_factory.mktemp("policy")
    if request.param in FORMAT_1_NAMES:
        shutil.copytree(
            ROOT / "tests/policy/format_1" / request.param, directory, dirs_exist_ok=True
        )
    else:
        policy = FORMAT_2_POLICIES[request.param]()
        wrappers = [{"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 5}}]
        task = {"env": "CartPole-v1", "keywords": {}, "wrappers": wrappers, "action_noise": 0.1}
        policy.origin = {"task": task, "seed": 0}
        save_policy(policy, directory)
    zoo.load_policy(directory)  # so that no import counts as an allocation
    return directory, (directory / "policy.json").read_text()


def list_paths(node, path=()):
    children = node.items() if isinstance(node, dict) else []
    children = enumerate(node) if isinstance(node, list) else children
    return [path, *(leaf for key, child in children for leaf in list_paths(child, (*path, key)))]


def mutate_manifest(manifest, path, value):
    parent = reduce(getitem, path[:-1], manifest)
    if value is DELETE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value


def check_manifest(directory, manifest):
    """If the manifest loads, the policy has the values that it states, and acts in its space."""
    (directory / "policy.json").write_text(json.dumps(manifest))
    tracemalloc.start()
    try:
        policy = zoo.load_policy(directory)
    except InputError:
        return
    finally:
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak_bytes < MAX_ALLOCATED_BYTES
    assert len(hash_policy(directory)) == 32
    for key in "observation_space", "action_space":
        actual = describe_space(getattr(policy, key))
        for name in actual.keys() & {"type", "shape", "n", "nvec", "start"}:
            assert json.dumps(actual[name]) == json.dumps(manifest[key][name])
    assert policy.needs_mask is manifest.get("needs_mask", False)
    assert policy.horizon is None or policy.horizon >= 1
    with suppress(InputError):
        resolve_task(policy, None)
    policy.observation_space.seed(0)
    if not policy.needs_mask:
        assert policy.step(policy.observation_space.sample(), None) in policy.action_space


@settings(max_examples=60)
@given(data=st.data())
def test_a_mutated_manifest_loads_correctly_or_raises_input_error(stored_policy, data):
    directory, text = stored_policy
    manifest = json.loads(text)
    for _ in range(data.draw(st.integers(1, 2))):
        paths = [path for path in list_paths(manifest)[1:] if "versions" not in path[:-1]]
        value = data.draw(st.sampled_from(EDGE_VALUES) | JSON_VALUES)
        mutate_manifest(manifest, data.draw(st.sampled_from(paths)), copy_value(value))
    check_manifest(directory, manifest)


def copy_value(value):
    return value if value is DELETE else json.loads(json.dumps(value))


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        ("nested", ("config", "hidden"), [5000, 5000], "weights, but [\\d,]+ are stored"),
        ("nested", ("needs_mask",), "false", "needs_mask"),
        ("nested", ("sha256",), None, "lacks 'sha256'"),
        ("nested", ("format",), 0, "no format version"),
        ("image", ("observation_space", "shape"), [10**4, 10**4, 1], "100,000,000 elements"),
        ("image", ("action_space", "dtype"), "U99999999", "cannot read the space"),
        ("image", ("observation_space", "shape", 0), 0, "cannot read the space"),
        ("image", ("observation_space", "high"), "0", "a high above 0"),
        ("image", ("observation_space", "high"), 254.5, "254.5"),
        ("tiles", ("config", "temperature"), -1, "temperature"),
        ("tiles", ("action_space", "n"), 10**8, "weights, but 64 are stored"),
        ("static", ("config", "gamma"), 0, "gamma"),
        ("static", ("config", "risk"), ["mean"], "config.risk"),
    ],
)
def test_an_invalid_value_is_reported(name, path, value, message):
    policy = FORMAT_2_POLICIES[name]()
    policy.origin = {"task": {"env": "CartPole-v1"}}
    save_policy(policy, ".")
    manifest = json.loads(Path("policy.json").read_text())
    mutate_manifest(manifest, path, value)
    Path("policy.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=message):
        zoo.load_policy(".")


@pytest.mark.parametrize(
    "content", [b"", b"[]", b"\xff\xfe\0", b"[" * 10**6, b"9" * 10**5], ids=len
)
def test_a_manifest_that_is_not_a_json_object_is_damaged(content):
    Path("policy.json").write_bytes(content)
    with pytest.raises(InputError, match=r"policy\.json is damaged"):
        zoo.load_policy(".")


RETURNS = np.array([-3.0, 0.0, 1.0, 6.0])
NUMBERS = st.floats().map(repr) | st.floats(0, 1).map(repr) | st.integers().map(str)
TOKENS = st.sampled_from(
    [*BUILT_IN_MEASURES, "blend", "utility", "CVaR", "", " ", ".", "(", "zoo.risk"]
)
MEASURE_STRINGS = st.one_of(
    st.tuples(st.sampled_from(list(BUILT_IN_MEASURES)), NUMBERS).map(":".join),
    st.lists(TOKENS | NUMBERS | st.text("?,(e-.1\0é", max_size=4), max_size=5).map(":".join),
    st.text(st.characters(exclude_characters=":")),
)


@settings(max_examples=300)
@given(MEASURE_STRINGS)
@example("blend:0.5:" * 5000 + "mean")
@example("norm:1e9")
@example("cpw:1e9")
@example("entropic:-1e308")
@example(".:a")
@example("utility:math:pi")
@example("zoo.risk:CVaR(" + "(" * 5000)
@example("zoo.risk:CVaR(" + "-" * 10**5 + "1)")
def test_any_measure_string_gives_a_measure_or_raises_input_error(text):
    try:
        measure = risk.parse(text)
    except InputError:
        return
    if not find_import_path(text):
        assert str(measure).partition(":")[0] == text.partition(":")[0].strip().lower()
    assert str(risk.parse(str(measure))) == str(measure)
    with np.errstate(all="ignore"):
        value = measure(RETURNS)
    assert np.isfinite(value)
    assert "mean-variance" in text or -3 - 1e-9 <= value <= 6 + 1e-9


@given(st.lists(st.floats(0, 1), max_size=3), st.floats(1e-6, 0.25), st.sampled_from(["", " "]))
def test_a_valid_measure_string_has_the_value_that_it_states(weights, alpha, padding):
    words = [word for weight in weights for word in ("Blend", repr(abs(weight)))]
    text = f"{padding}:{padding}".join([*words, "CVaR", repr(alpha)])
    # CVaR is the worst return, -3, for an alpha up to 1/4. The mean is 1.
    assert risk.parse(text)(RETURNS) == pytest.approx(1 - 4 * np.prod(weights))


def test_a_stored_call_is_one_call():
    assert risk.parse("zoo.risk:CVaR(alpha=0.25)") == risk.CVaR(0.25)
    for text in "zoo.risk:CVaR(0.5)(0.25)", "zoo.risk:CVaR(0.5).weakened(0.25)":
        with pytest.raises(InputError, match="one call with literal arguments"):
            risk.parse(text)


@pytest.mark.parametrize("beta", ["1e-17", "-1e-17", "1e-100", "1e-12"])
def test_an_entropic_measure_with_a_tiny_beta_is_the_mean(beta):
    assert risk.parse(f"entropic:{beta}")(RETURNS) == pytest.approx(1, abs=1e-9)

import json
import re
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import SMALL_PPO, fit, shell
from mlflow import MlflowException

import zoo
from zoo import plugins
from zoo.agents.quantile.policy import QuantilePolicy
from zoo.policy import store
from zoo.policy.base import Policy
from zoo.tracking import registry
from zoo.tracking.dependencies import find_dependencies
from zoo.tracking.packaging import save_model
from zoo.tracking.store import Store, import_mlflow
from zoo.training.tracked import build_candidate

OLD_MODEL_FIXTURES = Path(__file__).parent / "format_1"
MODEL_OF_0_3 = Path(__file__).parent / "release_0_3_0/model"  # its class is calm:Calm
POLICY_FIXTURES = Path(__file__).parents[1] / "policy/format_1"
RECORDED_RESPONSES = json.loads((OLD_MODEL_FIXTURES / "answered.json").read_text())
TORSO = """
import gymnasium
import torch
import zoo
from parts.sizes import WIDTH
from gymnasium.envs.classic_control import CartPoleEnv

class Cart(CartPoleEnv):
    pass

gymnasium.register("Cart-v0", Cart, max_episode_steps=20)

class Torso(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], WIDTH)

    def forward(self, inputs):
        from parts import scale
        return scale.FACTOR * super().forward(inputs)

class Worst(zoo.risk.RiskMeasure):
    def __call__(self, values, masses=None):
        return values.min(-1).values

def main():
    import lightning
    zoo.train("iqn", "Cart-v0", out="policy")

if __name__ == "__main__":
    import matplotlib
"""
CALM_POLICY = """\
from zoo.agents.linear.policy import LinearPolicy


class Calm(LinearPolicy):
    deterministic = True
"""


def load_model(model):
    return import_mlflow().pyfunc.load_model(str(model))


def package_policy(policy, output_directory="scratch"):
    Path(output_directory).mkdir()
    return save_model(Path(policy), Path(output_directory))


def read_requirements(model):
    return dict(line.split("==") for line in (model / "requirements.txt").read_text().split())


def unload_modules(*names):
    for name in list(sys.modules):
        if name.partition(".")[0] in names:
            del sys.modules[name]


def save_calm_policy():
    """Save a policy of a user's class, which loads without torch and prefers action 2."""
    Path("calm.py").write_text(CALM_POLICY)
    policy = plugins.resolve_import_path("calm:Calm")(Discrete(2), Discrete(3), 1.0, 1, 1)
    policy.theta[:] = [0.0, 0.1, 0.2]
    policy.origin = {"task": {"env": "Any-v0"}}
    policy.needs_mask = True
    store.save_policy(policy, "policy")


def delete_project_modules():
    shutil.rmtree("parts")
    Path("mine.py").unlink()
    unload_modules("mine", "parts")
    del gymnasium.registry["Cart-v0"]


@pytest.fixture(autouse=True)
def _isolate_modules(monkeypatch):
    monkeypatch.setattr(sys, "riskzoo_model_sources", {}, raising=False)
    yield
    unload_modules("mine", "parts", "calm")
    gymnasium.registry.pop("Cart-v0", None)


@pytest.fixture
def custom_policy():
    """A policy whose torso and measure are in the user's modules."""
    Path("parts").mkdir()
    Path("parts/sizes.py").write_text("WIDTH = 7")
    Path("parts/scale.py").write_text("FACTOR = 1.0")
    Path("mine.py").write_text(TORSO)
    policy = QuantilePolicy(Box(-9, 9, (4,)), Discrete(2), torso="mine:Torso", risk="mine:Worst")
    policy.origin = {"name": "iqn", "seed": 0, "task": {"env": "CartPole-v1"}}
    store.save_policy(policy, "policy")
    return policy


@pytest.mark.parametrize("policy_type", ["actor", "linear", "quantile", "threshold"])
def test_a_model_has_its_code_and_pins_only_what_acting_needs(policy_type):
    model = package_policy(POLICY_FIXTURES / policy_type)
    pins = read_requirements(model)
    assert {"mlflow", "numpy", "gymnasium", "safetensors"} <= set(pins)
    assert not {"riskzoo", "dvc", "lightning", "mujoco", "numba"} & set(pins)
    assert all(re.fullmatch(r"[\w.]+", version) for version in pins.values())
    assert policy_type == "linear" or "torch" in pins
    assert "riskzoo" not in (model / "conda.yaml").read_text()
    assert (model / "artifacts/code.zip").stat().st_size < 200_000
    record = json.loads((POLICY_FIXTURES / policy_type / "acted.json").read_text())
    response = load_model(model).predict(record["observations"], {"deterministic": True})
    actions = response["action"] if policy_type == "threshold" else response
    np.testing.assert_allclose(actions, record["actions"], atol=1e-5)


def test_user_modules_travel_and_never_mix_with_those_of_another_model(custom_policy):
    observations = np.random.default_rng(0).normal(size=(4, 4))
    expected = np.array([custom_policy.quantiles(observation) for observation in observations])
    first = package_policy("policy")
    assert not {"lightning", "matplotlib"} & set(read_requirements(first))
    second = shutil.copytree(first, Path("second"))
    (second / "code/parts/scale.py").write_text("FACTOR = -30.0")
    delete_project_modules()

    model = load_model(first)
    del sys.modules["parts.scale"], sys.modules["parts"].scale  # as before its deferred import
    with pytest.raises(MlflowException, match=r"parts/scale\.py differs.*in a new process"):
        load_model(second)
    for loaded_model in model, load_model(shutil.copytree(first, "identical")):
        response = loaded_model.predict(observations, {"quantiles": True})
        np.testing.assert_allclose(response["quantiles"], expected, atol=1e-5)


def test_a_model_uses_imported_modules_only_if_they_equal_its_own(custom_policy):
    model = package_policy("policy")
    search_path = list(sys.path)
    assert isinstance(load_model(model).unwrap_python_model().policy, Policy)
    assert sys.path == search_path
    Path("parts/scale.py").write_text("FACTOR = -30.0")
    with pytest.raises(MlflowException, match=r"parts/scale\.py differs"):
        load_model(model)


def test_one_process_without_riskzoo_serves_the_models_of_one_release():
    save_calm_policy()
    models = package_policy("policy", "a"), package_policy(POLICY_FIXTURES / "linear", "b")
    other_release = shutil.copytree(models[1], Path("other"))
    shutil.copy(MODEL_OF_0_3 / "artifacts/code.zip", other_release / "artifacts")
    Path("calm.py").unlink()
    # An older release hides the installed one, and must not be imported either.
    Path("riskzoo-0.1.dist-info").mkdir()
    Path("riskzoo-0.1.dist-info/METADATA").write_text("Name: riskzoo\nVersion: 0.1")
    Path("zoo.py").write_text("raise SystemExit('imported the older release')")
    program = """if True:
        import sys, mlflow, pytest
        calm, *_ = map(mlflow.pyfunc.load_model, sys.argv[2:])
        with pytest.raises(mlflow.MlflowException, match="zoo/.* differs"):
            mlflow.pyfunc.load_model(sys.argv[1])
        print(calm.predict({"observation": [0], "mask": [[1, 1, 1]]}))
    """
    process = shell(sys.executable, "-c", program, other_release, *models, MODEL_OF_0_3)
    assert process.stdout.strip() == "[2]"


def test_a_trusted_uri_loads_the_bundled_classes(custom_policy):
    registry.register_policies(Store.open(), "own", [build_candidate(Path("policy"))])
    expected = custom_policy.quantiles(np.ones(4))
    Path("parts/scale.py").write_text("FACTOR = -30.0")
    with pytest.raises(ValueError, match=r"models:/own@champion.*parts/scale\.py differs"):
        zoo.load_policy("models:/own@champion", trusted=True)
    unload_modules("mine", "parts")
    del gymnasium.registry["Cart-v0"]
    with pytest.raises(ValueError, match="mine:"):
        zoo.load_policy("models:/own@champion")
    policy = zoo.load_policy("models:/own@champion", trusted=True)
    np.testing.assert_allclose(policy.quantiles(np.ones(4)), expected, atol=1e-5)
    store.save_policy(policy, "again")
    assert store.hash_policy(Path("again")) == store.hash_policy(Path("policy"))


def test_commands_use_the_project_code_only_if_it_equals_the_bundle(custom_policy):
    registry.register_policies(Store.open(), "own", [build_candidate(Path("policy"))])
    policy = zoo.load_policy("models:/own@champion", trusted="project")
    assert type(policy.network.trunk.torso) is sys.modules["mine"].Torso
    Path("parts/scale.py").write_text("FACTOR = -30.0")
    with pytest.raises(ValueError, match=r"carries the module parts/scale\.py.*--trusted"):
        zoo.load_policy("models:/own@champion", trusted="project")
    Path("mine.py").unlink()
    unload_modules("mine", "parts")
    with pytest.raises(ValueError, match=r"carries the module mine\.py"):
        zoo.load_policy("models:/own@champion", trusted="project")


def test_a_request_cannot_name_code(custom_policy):
    model = load_model(package_policy("policy"))
    observations = np.eye(4)
    for risk_text in "os:mkdir('marker')", "blend:1:utility:os:mkdir('marker')":
        with pytest.raises(ValueError, match="a built-in measure or the trained one"):
            model.predict(observations, {"risk": risk_text})
    assert not Path("marker").exists()
    actions = model.predict(observations, {"risk": "mine:Worst"})
    np.testing.assert_array_equal(actions, model.predict(observations))


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("open('widths.py')", "FileNotFoundError"), ("__import__('wid' + 'ths')", "No module named")],
)
def test_code_that_needs_other_files_of_the_project_is_rejected(statement, cause):
    save_calm_policy()
    Path("widths.py").touch()
    Path("calm.py").write_text(CALM_POLICY + statement)
    with pytest.raises(ValueError, match=f"does not load from its code alone.*{cause}.*calm:Calm"):
        package_policy("policy")


def test_imports_are_followed_however_they_are_written():
    Path("kit").mkdir()
    Path("kit/__init__.py").write_text("from . import near\nfrom .star import *")
    Path("kit/near.py").write_text("import importlib\nimportlib.import_module('.named', 'kit')")
    Path("kit/star.py").write_text("try:\n import absent\nexcept ImportError:\n import yaml")
    Path("kit/named.py").touch()
    Path("kit/unused.py").touch()
    dependencies = find_dependencies(["kit"])
    assert set(dependencies.sources) == {
        f"kit/{name}.py" for name in ("__init__", "near", "star", "named")
    }
    assert [pin.partition("==")[0].lower() for pin in dependencies.list_requirements()] == [
        "pyyaml"
    ]


def test_a_model_of_0_2_returns_its_recorded_responses():
    model = load_model(shutil.copytree(OLD_MODEL_FIXTURES / "model", "model"))
    for request, expected in RECORDED_RESPONSES["calls"]:
        response = model.predict(request)
        assert response.keys() == expected.keys()
        for key in expected:
            np.testing.assert_allclose(response[key], expected[key], atol=1e-6)


def test_a_model_of_0_3_loads_with_its_own_class():
    request = {"observation": [0], "mask": [[1, 1, 0]]}
    assert load_model(MODEL_OF_0_3).predict(request).tolist() == [1]
    Store.open().client.create_registered_model("old")
    Store.open().client.create_model_version("old", str(MODEL_OF_0_3))
    assert zoo.load_policy("models:/old/1", trusted=True).act(0, mask=[1, 1, 0]) == 1


def test_versions_of_0_2_get_successors_and_the_champion_follows(caplog):
    mlflow_store = Store.open()
    client = mlflow_store.client
    client.create_registered_model("old", tags={"zoo.study": "tail", "zoo.champion": "1"})
    run = client.create_run(mlflow_store.ensure_project_experiment("tail")).info
    client.log_artifacts(run.run_id, str(OLD_MODEL_FIXTURES / "model"), "model")
    tags = {"zoo.policy": RECORDED_RESPONSES["digest"], "seed": 3, "validation": 1.5}
    client.create_model_version("old", f"{run.artifact_uri}/model", run.run_id, tags=tags)
    for alias in "champion", "live":
        client.set_registered_model_alias("old", alias, 1)

    assert list(registry.repackage_all(mlflow_store)) == [("old", 1)]
    model = client.get_registered_model("old")
    assert model.aliases == {"champion": 2, "live": 1}
    assert model.tags["zoo.champion"] == "2"
    assert "old@live needs riskzoo" in caplog.text
    assert client.get_model_version("old", 2).tags["validation"] == "1.5"
    sources = [client.get_model_version("old", number).source for number in (1, 2)]
    old, new = (Path(import_mlflow().artifacts.download_artifacts(source)) for source in sources)
    assert "riskzoo" in (old / "requirements.txt").read_text()
    assert "riskzoo" not in read_requirements(new)
    request, expected = RECORDED_RESPONSES["calls"][1]
    np.testing.assert_allclose(load_model(new).predict(request)["threshold"], expected["threshold"])
    assert list(registry.repackage_all(mlflow_store)) == []
    candidate = build_candidate(OLD_MODEL_FIXTURES / "model/artifacts/policy")
    assert registry.register_policies(mlflow_store, "old", [candidate], "tail") == ("old", 0)


def test_a_memory_is_never_silently_restarted_or_frozen():
    model = load_model(package_policy(POLICY_FIXTURES / "threshold"))
    base_request = {"observation": [[0.5], [0.5]]}
    start = model.predict(base_request)["threshold"][0]
    mixed = {**base_request, "threshold": [None, 1.0], "reward": [None, 3.0]}
    for request in mixed, pd.DataFrame(mixed):
        np.testing.assert_allclose(model.predict(request)["threshold"], [start, -2])
    assert model.predict({**base_request, "threshold": np.nan})["threshold"][0] == start
    for extra_inputs, message in [
        ({"threshold": [1.0, 1.0]}, "pass the reward"),
        ({"threshold": [1.0, 1.0], "reward": [0.0, np.nan]}, "pass the reward"),
        ({"reward": [1.0, 1.0]}, "pass the threshold"),
        ({"treshold": [1.0, 1.0]}, "did you mean 'threshold'"),
        ({"threshold": [1.0, 1.0, 1.0], "reward": 0}, "each of 2"),
        ({"mask": [[0, 0], [1, 1]]}, "mask"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(base_request | extra_inputs)


def test_a_model_applies_the_mask_and_the_policys_deterministic_default():
    save_calm_policy()
    model = load_model(package_policy("policy"))
    request = {"observation": [0] * 40, "mask": [[1, 1, 0]] * 40}
    assert set(model.predict(request)) == {1}
    assert set(model.predict(request, {"deterministic": False})) == {0, 1}
    with pytest.raises(ValueError, match="pass each step's mask"):
        model.predict([0])


def test_a_memory_of_several_numbers_follows_an_episode():
    policy = fit("ppo-cvar", "zoo/Maintenance-v0", SMALL_PPO, steps=1024).policy
    policy.origin = {"task": {"env": "zoo/Maintenance-v0"}}
    store.save_policy(policy, "policy")
    model = load_model(package_policy("policy"))
    env = gymnasium.make("zoo/Maintenance-v0")
    observation, _ = env.reset(seed=0)
    reward = None
    extra_inputs = {}
    for _ in range(5):
        response = model.predict({"observation": [observation], **extra_inputs})
        assert response["action"][0] == policy.step(observation, reward)
        np.testing.assert_allclose(response["memory"], policy.memory)
        observation, reward, *_ = env.step(response["action"][0])
        extra_inputs = {"memory": response["memory"].tolist(), "reward": [reward]}
    with pytest.raises(ValueError, match="partly NaN"):
        model.predict({"observation": [observation], "memory": [[1, None]], "reward": [0]})

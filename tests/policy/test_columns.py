"""Observations with names, for policies that were trained on a table or on a Minari dataset."""

import json
import warnings
from collections import namedtuple
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer

import zoo
from zoo.agents.ppo.policy import ActorPolicy, ObjectivePolicy
from zoo.errors import InputError
from zoo.policy.adapted import adapt_policy
from zoo.policy.store import save_policy
from zoo.tracking.packaging import save_model
from zoo.tracking.pyfunc import PolicyModel
from zoo.tracking.store import import_mlflow

NAMES = ["price", "day", "stock"]
VECTORS = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -2.0], [-1.0, 3.0, 1.0], [2.0, 1.0, 0.0]])
FRAME = pd.DataFrame(VECTORS, columns=NAMES)
REORDERED = FRAME[["stock", "price", "day"]]
UNBOUNDED = spaces.Box(-np.inf, np.inf, (3,))
DICT_SPACE = spaces.Dict([("position", spaces.Box(-9, 9, (2,))), ("gear", spaces.Discrete(3))])


def build_policy(names=NAMES, space=UNBOUNDED, policy_class=ActorPolicy, dataset_space=None):
    """Return a stored policy whose action differs with every component of the observation."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        policy = policy_class(space, spaces.Box(-1000, 1000, (1,)), hidden=(4,))
    log_keys = {"observations": names} if names else {}
    policy.origin = {"task": {"env": "log.csv" if names else "minari:a-v0", "log_keys": log_keys}}
    policy.dataset_space = dataset_space
    save_policy(policy, "policy")
    return zoo.load_policy("policy")


def predict(policy, model_input):
    model = PolicyModel()
    model.policy = policy
    return model.predict(None, model_input, {"deterministic": True})


@pytest.mark.parametrize(
    "observation",
    [
        REORDERED.iloc[0],
        REORDERED.iloc[0].to_dict(),
        REORDERED.iloc[:1],
        REORDERED.to_records(index=False)[0],
        namedtuple("Row", REORDERED.columns)(*REORDERED.iloc[0]),
        pd.Series(VECTORS[0]),
    ],
)
def test_act_and_step_match_values_by_name(observation):
    policy = build_policy()
    expected = policy.act(VECTORS[0], deterministic=True)
    assert policy.act(REORDERED.to_numpy()[0], deterministic=True) != expected
    assert policy.act(observation, deterministic=True) == expected
    assert policy.step(observation, None, deterministic=True) == expected


@pytest.mark.parametrize(
    "batch",
    [
        REORDERED,
        REORDERED.to_dict("list"),
        REORDERED.to_dict("records"),
        REORDERED.to_records(index=False),
        pa.table(REORDERED.to_dict("list")),
        {"observation": REORDERED},
        {"observation": REORDERED.to_dict("records")},
        pd.DataFrame({"observation": VECTORS.tolist()}),
        pd.DataFrame(VECTORS),
    ],
)
def test_predict_matches_columns_by_name(batch):
    policy = build_policy()
    np.testing.assert_array_equal(predict(policy, batch), predict(policy, VECTORS))


def test_the_names_are_those_of_the_table_that_was_trained_on():
    FRAME.assign(episode=range(4), action=[0, 1, 0, 1], reward=1.0).to_csv("log.csv", index=False)
    settings = {"steps": 8, "log.observations": "stock,price,day"}
    policy = zoo.train("iqn", "log.csv", settings, out="run")
    assert policy.observation_names == ["stock", "price", "day"]
    expected = policy.quantiles(REORDERED.to_numpy()[0])
    np.testing.assert_array_equal(policy.quantiles(FRAME.iloc[0]), expected)


def test_a_packaged_model_matches_columns_by_name():
    policy = build_policy()
    model = import_mlflow().pyfunc.load_model(str(save_model(Path("policy"), Path("scratch"))))
    actions = model.predict(REORDERED, {"deterministic": True})
    np.testing.assert_array_equal(actions, predict(policy, VECTORS))
    with pytest.raises(ValueError, match="unknown 'cost'"):
        model.predict(FRAME.rename(columns={"price": "cost"}))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.rename(columns={"day": "date"}), "lacks 'day' and has the unknown 'date'"),
        (FRAME.drop(columns="stock"), "lacks 'stock';"),
        (FRAME.assign(action=1), "input has the unknown 'action'"),
        (FRAME.set_axis(["price", "day", "day"], axis=1), "2 columns named 'day'"),
        (pd.DataFrame(VECTORS)[[2, 0, 1]], "lacks 'day', 'price', 'stock'"),
        (FRAME.assign(day="Monday"), "column 'day' needs a number"),
        (FRAME.assign(day=None), "NaN"),
    ],
)
def test_other_columns_are_rejected(frame, message):
    policy = build_policy()
    with pytest.raises(InputError, match=message):
        predict(policy, frame)
    with pytest.raises(InputError, match=message):
        policy.act(frame.iloc[0])


def test_memory_and_reward_may_be_columns_of_the_same_frame():
    policy = build_policy(policy_class=ObjectivePolicy)
    extra_inputs = {"memory": [[1.0, 2.0]] * 4, "reward": [3.0] * 4}
    expected = predict(policy, {"observation": VECTORS, **extra_inputs})
    actual = predict(policy, REORDERED.assign(**extra_inputs))
    np.testing.assert_array_equal(actual["action"], expected["action"])
    np.testing.assert_array_equal(actual["memory"], [[4, 3]] * 4)


def test_a_column_may_hold_a_vector_or_a_discrete_state():
    policy = build_policy(["observation"])
    frame = pd.DataFrame({"observation": list(VECTORS)})
    np.testing.assert_array_equal(predict(policy, frame), predict(policy, VECTORS))
    policy = build_policy(["state"], spaces.Discrete(3))
    expected = predict(policy, [2, 0])
    for batch in pd.DataFrame({"state": [2, 0]}), pd.Series([2, 0], index=[7, 3]):
        np.testing.assert_array_equal(predict(policy, batch), expected)
    assert policy.act({"state": 2}, deterministic=True) == policy.act(2, deterministic=True)


def test_a_policy_from_a_dataset_takes_its_dict_observations():
    policy = build_policy([], dataset_space=DICT_SPACE)
    observation = {"gear": 2, "position": np.array([0.5, -1.0])}
    expected = policy.act(VECTORS[0], deterministic=True)
    assert policy.act(observation, deterministic=True) == expected
    for batch in [observation], {"gear": [2], "position": [[0.5, -1]]}, pd.DataFrame([observation]):
        assert predict(policy, batch)[0] == expected
    with pytest.raises(InputError, match=r"lacks the component \('gear',\)"):
        policy.act({"position": [0, 0], "speed": 1})
    with pytest.raises(InputError, match=r"outside Discrete\(3\)"):
        policy.act(observation | {"gear": 3})


def test_a_policy_from_a_dataset_takes_its_nested_tuple_observations():
    space = spaces.Tuple([spaces.Box(-9, 9, (2,)), spaces.Dict({"gear": spaces.Discrete(3)})])
    policy = build_policy([], dataset_space=space)
    expected = policy.act(VECTORS[0], deterministic=True)
    assert policy.act(([0.5, -1.0], {"gear": 2}), deterministic=True) == expected


def test_an_environment_may_order_its_keys_unlike_the_dataset():
    class SortedKeysEnv(gymnasium.Env):
        observation_space = spaces.Dict(sorted(DICT_SPACE.items()))
        action_space = spaces.Box(-1000, 1000, (1,))

    policy = adapt_policy(build_policy([], dataset_space=DICT_SPACE), zoo.Task(SortedKeysEnv))
    assert policy.encode([{"gear": 2, "position": [0.5, -1.0]}]).tolist() == [[0.5, -1, 2]]


@pytest.fixture
def dataset_metadata(monkeypatch):
    """Create the dataset dict-v0, and return the path of its metadata."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    observations = {"position": VECTORS[:, :2].astype(np.float32), "gear": np.array([2, 0, 1, 0])}
    end_flags = {"terminations": [False, False, True], "truncations": [False] * 3}
    episode = EpisodeBuffer(
        observations=observations, actions=[0, 1, 0], rewards=[1.0] * 3, **end_flags
    )
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(
            "dict-v0",
            [episode],
            observation_space=DICT_SPACE,
            action_space=spaces.Discrete(2),
            data_format="arrow",
        )
    return Path("minari/dict-v0/data/metadata.json")


@pytest.mark.usefixtures("dataset_metadata")
def test_training_stores_the_dict_space_of_a_dataset():
    policy = zoo.train("iqn", "minari:dict-v0", {"steps": 8, "data.held_out": 0}, out="run")
    expected = policy.quantiles(zoo.Task("minari:dict-v0").log.observations[0])
    np.testing.assert_array_equal(policy.quantiles({"gear": 2, "position": [0.5, -1]}), expected)


def test_a_dataset_without_spaces_calls_no_entry_point(dataset_metadata):
    metadata = json.loads(dataset_metadata.read_text())
    del metadata["action_space"]
    spec = EnvSpec("CartPole-v1", "os:mkdir", kwargs={"path": "marker"})
    dataset_metadata.write_text(json.dumps(metadata | {"env_spec": spec.to_json()}))
    with pytest.raises(InputError, match="would call os:mkdir"):
        zoo.Task("minari:dict-v0").describe()
    assert not Path("marker").exists()

"""For every type of space, a trained policy acts the same in Python, MLflow and ONNX."""

from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, SMALL_PPO, fit
from probes import ACTIONS, OBSERVATIONS

import zoo
from zoo import Task
from zoo.agents.ppo.policy import ActorPolicy
from zoo.deploy.onnx import export_onnx
from zoo.deploy.video import record_video
from zoo.evaluation.config import EvaluationConfig
from zoo.policy.spaces import list_leaves
from zoo.policy.store import save_policy
from zoo.tracking.packaging import save_model
from zoo.tracking.store import import_mlflow

SETTINGS = {
    "ppo": SMALL_PPO | {"steps": 6000},
    "iqn": {
        "steps": 3000,
        "agent.hidden": [16],
        "agent.learning_rate": 0.01,
        "data.steps_per_update": 16,
    },
    "qrdqn": {
        "steps": 3000,
        "agent.hidden": [16],
        "agent.risk": "cvar:0.5",
        "data.steps_per_update": 8,
    },
    "ac": {"episodes": 300},
}
CASES = [
    *zip(["ppo"] * 4, ["float64", "dict", "multi-binary", "multi-discrete"], ACTIONS, strict=True),
    ("iqn", "image", "discrete"),
    ("qrdqn", "discrete", "discrete"),
    ("ac", "tuple", "discrete"),
    ("ac", "int32", "discrete"),
]


def load_mlflow_model(directory):
    Path("scratch").mkdir()
    return import_mlflow().pyfunc.load_model(
        str(save_model(Path(directory), Path("scratch").resolve()))
    )


def open_onnx_session(policy):
    export_onnx(policy, Path("policy.onnx"))
    return onnxruntime.InferenceSession("policy.onnx")


@pytest.mark.parametrize(("agent", "observation_type", "action_type"), CASES)
def test_a_policy_is_learned_saved_and_served(agent, observation_type, action_type):
    task = Task("Match-v0", {"sees": observation_type, "does": action_type})
    save_policy(fit(agent, task, SETTINGS[agent]).policy, "policy")
    policy = zoo.load_policy("policy")
    space, cues = OBSERVATIONS[observation_type]
    actions = [policy.act(cue, deterministic=True) for cue in cues]
    np.testing.assert_allclose(actions, ACTIONS[action_type][1], atol=0.3)
    assert policy.action_space.contains(policy.act(cues[0]))
    np.testing.assert_allclose(
        load_mlflow_model("policy").predict(cues, {"deterministic": True}), actions, atol=1e-5
    )
    inputs = {
        ".".join(map(str, ("observation", *path))): np.array(
            [reduce(getitem, path, cue) for cue in cues], leaf.dtype
        )
        for path, leaf in list_leaves(space)
    }
    np.testing.assert_allclose(open_onnx_session(policy).run(None, inputs)[0], actions, atol=1e-3)


def test_memory_is_an_input_and_an_output():
    directory = ROOT / "tests" / "policy" / "format_1" / "threshold"
    policy = zoo.load_policy(directory, risk="cvar:0.5")
    model = load_mlflow_model(directory)
    first_output = model.predict(np.zeros((2, 1)), {"risk": "cvar:0.5"})
    assert first_output["threshold"] == pytest.approx(policy.threshold)
    request = {
        "observation": np.ones((2, 1)),
        "threshold": first_output["threshold"],
        "reward": np.array([0, 2]),
    }
    second_output = model.predict(request, {"risk": "cvar:0.5", "quantiles": True})
    assert second_output["action"].tolist() == [1, 0]
    assert second_output["quantiles"].shape[:2] == (2, 2)
    session = open_onnx_session(policy)
    inputs = {key: value.astype(np.float32) for key, value in request.items()}
    action, threshold = session.run(None, inputs)
    assert action.tolist() == [1, 0]
    assert threshold == pytest.approx(second_output["threshold"], abs=1e-5)
    _, threshold = session.run(None, inputs | {"threshold": np.full(2, np.nan, np.float32)})
    assert threshold == pytest.approx(first_output["threshold"])


@pytest.mark.parametrize("name", ["walk.mp4", "walk.gif"])
def test_a_video_has_distinct_frames(name):
    import imageio.v2 as imageio

    task = Task("zoo/FourRooms-v0", {"max_episode_steps": 12})
    policy = ActorPolicy(task.observation_space, task.action_space)
    record_video(policy, task, Path(name), 2, EvaluationConfig(deterministic=False))
    frames = imageio.mimread(name)
    assert frames[0].shape[:2] == (416, 416)
    assert len({frame.tobytes() for frame in frames}) > 4


def test_a_video_gives_no_return_for_an_episode_that_it_truncates(monkeypatch):
    monkeypatch.setattr("zoo.deploy.video.MAX_EPISODE_STEPS", 3)
    for time_limit, expected in (3, 3.0), (4, None):
        task = Task("CartPole-v1", {"max_episode_steps": time_limit})
        policy = ActorPolicy(task.observation_space, task.action_space)
        assert record_video(policy, task, Path("a.gif"), 1, EvaluationConfig()) == [expected]

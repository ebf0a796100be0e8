"""Gradients through the environment."""

from pathlib import Path

import numpy as np
import pytest
from helpers import fit
from tensor_envs import Countdown, Invest

import zoo
from zoo import Task
from zoo.errors import InputError, TrainingError

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

SMALL = {
    "episodes": 512 * 60,
    "data.num_envs": 512,
    "agent.hidden": [16],
    "agent.learning_rate": 0.02,
}


@pytest.mark.parametrize(("objective", "expected"), [("mean", 1), ("entropic:2", 0.5)])
def test_it_finds_the_investment_of_the_closed_form(objective, expected):
    policy = fit("pathwise", Invest, SMALL, {"agent.objective": objective}).policy
    assert policy.step(np.zeros(1), None) == pytest.approx(expected, abs=0.08)


def test_only_the_first_episode_of_each_sub_environment_counts():
    agent = fit("pathwise", Countdown, {"episodes": 4 * 60, "data.num_envs": 4})
    assert agent.latest_metrics["steps"] == 60 * (2 + 3 + 4 + 5)
    assert agent.latest_metrics["mean"] == pytest.approx(0, abs=0.01)


def test_it_beats_the_even_schedule_and_resumes_exactly():
    arguments = "pathwise-cvar", "zoo/Execution-v0", SMALL
    zoo.train(*arguments, out="uninterrupted")
    with pytest.raises(TrainingError, match="stopped at"):
        zoo.train(*arguments[:2], SMALL | {"trainer.max_steps": 20}, out="resumed")
    zoo.train(*arguments, out="resumed")
    expected = Path("uninterrupted/weights.safetensors").read_bytes()
    assert Path("resumed/weights.safetensors").read_bytes() == expected
    assert zoo.evaluate("resumed", episodes=20_000).cvar > -3.55  # the even schedule has -3.96


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Task(Invest, {"flaw": "detached reward"}), "have no gradient"),
        (Task(Invest, {"flaw": "jump"}), "gradient of the returns .* differs"),
        (Task(Invest, {"flaw": "detached observation"}), "gradient of the observations .* differs"),
        (Task("Pendulum-v1"), "needs a tensor environment"),
        (Task("zoo/Hedging-v0", action_noise=0.1), "without action_noise"),
    ],
)
def test_an_environment_without_a_correct_gradient_is_rejected(task, message):
    with pytest.raises(InputError, match=message):
        fit("pathwise", task, SMALL)

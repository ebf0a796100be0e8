import json
from pathlib import Path

import gymnasium
import pandas as pd
import pytest
from helpers import edit
from typer.testing import CliRunner

import zoo
from zoo.cli import app
from zoo.errors import InputError
from zoo.evaluation.config import EvaluationConfig
from zoo.studies.executor import Placement
from zoo.studies.frontier import search
from zoo.studies.frontier.pick import MeanFloor, recommend_policy


class NormalRewardEnv(gymnasium.Env):
    """The reward is normal. An action holds its mean and the scales of two noise terms."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Box(-100, 100, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(action @ [1, *self.np_random.standard_normal(2)]), True, False, {}


def evaluate_actions(**actions):
    return {
        name: zoo.evaluate(lambda _, action=action: action, NormalRewardEnv, episodes=400)
        for name, action in actions.items()
    }


def test_mean_is_traded_only_for_a_significant_gain():
    evaluations = evaluate_actions(
        risky=[10, 5, 0], other=[9, 0, 4.2], safe=[8, 1, 0], safer=[7, 0.1, 0]
    )
    assert recommend_policy(evaluations) == "safer"
    assert recommend_policy({name: evaluations[name] for name in ("risky", "safe")}) == "safe"
    risky = evaluations["risky"]
    other = evaluations["other"]
    assert other.cvar > risky.cvar  # The difference is not significant.
    assert other.mean < risky.mean
    assert recommend_policy({"other": other, "risky": risky}) == "risky"
    assert recommend_policy({}) is None


def test_the_whole_interval_must_satisfy_the_floor():
    pilot, near = evaluate_actions(pilot=[-10, 5, 0], near=[-11, 4.9, 0]).values()
    assert MeanFloor(max_mean_loss=0.12).is_satisfied(near, pilot)  # The paired interval is narrow.
    assert not MeanFloor(max_mean_loss=0.08).is_satisfied(near, pilot)
    assert not MeanFloor(min_mean=near.mean - 0.1).is_satisfied(near, pilot)
    assert MeanFloor(min_mean=near.mean - 1).is_satisfied(near, pilot)
    assert MeanFloor().compute_min_mean(pilot) is None
    with pytest.raises(InputError, match="fraction from 0 to 1"):
        MeanFloor(max_mean_loss=5)


def test_the_floor_decides_on_two_flips(monkeypatch):
    monkeypatch.setattr(search, "CVAR_WEIGHTS", (0, 1))
    Path("rules.py").write_text("def first(observation): return 0")

    def run_frontier(*options):
        arguments = (
            "zoo/TwoFlips-v0 steps=60_000 data.rollout_steps=16 agent.hidden=[16] --alpha=0.5"
        )
        command = ["frontier", *arguments.split(), "--out=out", "--workers=1", "--json", *options]
        return CliRunner().invoke(app, command)

    for options, expected in ((), (2.25, 1.5)), (("--max-mean-loss=0.05",), (2.5, 1.0)):
        output = json.loads(run_frontier(*options, "--baseline=rules:first").stdout)
        evaluation = zoo.evaluate(output["policy"], alpha=0.5)
        assert (evaluation.mean, evaluation.cvar) == pytest.approx(expected)
        assert (output["mean"], output["cvar"]) == pytest.approx(expected)
    table = pd.read_csv("out/frontier.csv")
    assert table["policy"].tolist() == ["mean", "cvar-0.5", "rules:first"]
    assert table["allowed"].tolist() == table["recommended"].tolist() == [True, False, False]
    assert Path("out/frontier.png").stat().st_size > 5000

    Path("out/recommended/notes.txt").write_text("mine")
    assert "none is recommended" in str(run_frontier("--min-mean=3").exception)
    assert [path.name for path in Path("out/recommended").iterdir()] == ["notes.txt"]
    with Path("out/frontier.csv").open("a") as stream:
        stream.write("my own line")
    assert "frontier.csv was edited" in str(run_frontier().exception)


def test_truncated_episodes_are_reported_and_changed_code_is_rejected(monkeypatch):
    monkeypatch.setattr(search, "CVAR_WEIGHTS", (0, 0.5))
    Path("mine.py").write_text(
        "from gymnasium.envs.classic_control import PendulumEnv\nclass Mine(PendulumEnv): LEVEL = 1"
    )
    settings = {"steps": 64, "data": {"num_envs": 4, "rollout_steps": 8}}
    config = EvaluationConfig(episodes=20, max_steps=5)
    arguments = "mine:Mine", settings, Path("out"), config, MeanFloor(), Placement(1)
    frontier = search.find_frontier(*arguments)
    assert frontier.table["cut_off"].tolist() == [20, 20]
    assert "20 of 20 episodes were cut off at 5 steps" in str(frontier)
    edit("mine.py", "= 1", "= 2")
    with pytest.raises(InputError, match="module mine changed"):
        search.find_frontier(*arguments)

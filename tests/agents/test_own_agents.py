"""The example agents and user-defined agents get the features of the built-in ones."""

import csv
import os
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, SMALL_PPO, fit, same_weights

import zoo
from zoo.deploy.onnx import export_onnx
from zoo.errors import InputError
from zoo.training.resolve import resolve_run
from zoo.training.train import train_run

EXAMPLES = ROOT / "examples"


@pytest.fixture
def importable_examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.syspath_prepend(EXAMPLES / "policy_gradient")


def test_the_examples_are_short():
    assert len((EXAMPLES / "gentle_ppo.py").read_text().splitlines()) <= 15
    assert len((EXAMPLES / "policy_gradient" / "cvar_pg.py").read_text().splitlines()) <= 120


@pytest.mark.usefixtures("importable_examples")
def test_extra_loss_term_changes_the_learned_policy():
    task = zoo.Task("Match-v0", {"does": "unbounded"})
    baseline, gentle = (
        fit(name, task, SMALL_PPO, steps=6000) for name in ("ppo", "gentle_ppo:GentlePPO")
    )
    assert gentle.latest_metrics["loss/effort"] > 0
    assert 0.5 < gentle([-3])[0, 0] < baseline([-3])[0, 0]


@pytest.mark.usefixtures("importable_examples")
def test_custom_agent_reaches_the_optimal_cvar_and_is_exported():
    settings = {"steps": 40_000, "agent.alpha": 0.5, "data.rollout_steps": 64}
    train_run(resolve_run("cvar_pg:CVaRPolicyGradient", "zoo/TwoFlips-v0", settings), Path("run"))
    with pytest.raises(InputError, match="custom policy class cvar_pg:RememberingPolicy"):
        zoo.load_policy("run")
    policy = zoo.load_policy("run", trusted=True)
    # No policy without a memory exceeds a CVaR of 1.
    assert zoo.evaluate(policy, alpha=0.5, deterministic=True).cvar == pytest.approx(1.5)
    assert {"loss/cvar", "value_at_risk"} <= next(
        csv.DictReader(Path("run/curve.csv").read_text().splitlines())
    ).keys()

    assert export_onnx(policy, Path("policy.onnx")) == ["observation", "memory", "reward"]
    feed = {"observation": np.ones((2, 1)), "memory": np.zeros(2), "reward": np.array([0, 2])}
    actions, memory = onnxruntime.InferenceSession("policy.onnx").run(
        None, {name: value.astype(np.float32) for name, value in feed.items()}
    )
    assert (actions.tolist(), memory.tolist()) == ([1, 0], [0, 2])


def test_agent_using_torch_rng_resumes_exactly_and_logs_to_the_curve():
    spec = resolve_run(
        "own_agents:OwnConstructor", "CartPole-v1", {"steps": 768, "agent.hidden": [8]}
    )
    rng_state = torch.get_rng_state()
    train_run(spec, Path("uninterrupted"))
    assert torch.get_rng_state().equal(rng_state)
    with pytest.raises(SystemExit):
        train_run(
            spec,
            Path("resumed"),
            on_progress=lambda progress, _: progress > 0.4 and os.kill(os.getpid(), signal.SIGTERM),
        )
    train_run(spec, Path("resumed"))
    curves = [
        list(csv.DictReader(Path(name, "curve.csv").read_text().splitlines()))
        for name in ("uninterrupted", "resumed")
    ]
    assert curves[0] == curves[1]
    assert 0 < float(curves[0][-1]["noise"]) < 1
    assert same_weights(zoo.load_policy("uninterrupted"), zoo.load_policy("resumed"))


def test_a_subclass_has_its_parents_presets():
    spec = resolve_run("own_agents:TwoOptimisers", "Hopper-v5", {"preset": "ppo-vpac"})
    assert spec.agent == resolve_run("ppo-vpac", "Hopper-v5").agent
    assert resolve_run("own_agents:TwoOptimisers", "Hopper-v5").agent.psi == 0
    for agent, keys, message in [
        ("own_agents:TwoOptimisers", {"preset": "ppo-vpc"}, "did you mean 'ppo-vpac'"),
        ("own_agents:TwoOptimizers", {}, "did you mean 'TwoOptimisers'"),
        ("builtins:int", {}, "not a subclass"),
        ("own_agents:OwnConstructor", {}, "needs Discrete actions"),
    ]:
        with pytest.raises(InputError, match=message):
            resolve_run(agent, "Hopper-v5", keys)

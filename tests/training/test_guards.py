"""Limits on sizes, signals, threads, and the identity of a user's objects."""

import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from helpers import SMALL_PPO, fit
from lightning.pytorch.callbacks import LambdaCallback

import zoo
from zoo import risk
from zoo.agents.ppo.penalties import DirectVariance
from zoo.cores import count_usable_cores
from zoo.errors import InputError, TrainingError
from zoo.training.resolve import resolve_run
from zoo.training.train import train_run


@pytest.mark.parametrize(
    ("agent", "env", "settings", "message"),
    [
        ("ppo", "CartPole-v1", {"agent.hidden": [100_000, 100_000]}, "limit of 50,000,000"),
        ("ppo", "CartPole-v1", {"agent.hidden": [10**10]}, "limit of 50,000,000"),
        ("ppo", "CartPole-v1", {"data.rollout_steps": 1e9}, "limit of 4,194,304"),
        ("ppo", "CartPole-v1", {"steps": 1e12}, "steps.*100000000000"),
        ("ppo", "CartPole-v1", {"data.num_envs": 1e8}, "num_envs.*16384"),
        ("ppo", "CartPole-v1", {"agent.epochs": 1e9}, "epochs"),
        ("vpac", "zoo/FourRooms-v0", {"episodes": 1e12}, "episodes.*1000000000"),
        ("vpac", "zoo/FourRooms-v0", {"env.max_episode_steps": 10**12}, "limit of 1,000,000"),
        ("iqn", "CartPole-v1", {"agent.batch_size": 1e8}, "limit of 67,108,864"),
        ("iqn", "CartPole-v1", {"agent.levels": 1e8}, "levels.*4096"),
        ("iqn", "CartPole-v1", {"agent.head": [10**8]}, "limit of 50,000,000"),
    ],
)
def test_sizes_above_a_limit_are_rejected(agent, env, settings, message):
    with pytest.raises(InputError, match=message):
        fit(agent, env, settings)


def test_a_signal_in_the_last_rollout_exits_and_the_run_resumes_exactly():
    spec = resolve_run("ppo", "CartPole-v1", SMALL_PPO, {"steps": 512})

    def send_sigterm(trainer, agent, batch, index):
        if batch.last:
            os.kill(os.getpid(), signal.SIGTERM)

    stopped = resolve_run("ppo", "CartPole-v1", SMALL_PPO, {"steps": 512})
    stopped.trainer["callbacks"] = [LambdaCallback(on_train_batch_start=send_sigterm)]
    with pytest.raises(SystemExit) as exit_info:
        train_run(stopped, Path("resumed"))
    assert exit_info.value.code == 143
    stopped.trainer["callbacks"] = []
    train_run(stopped, Path("resumed"))
    train_run(spec, Path("reference"))
    assert (
        Path("resumed/weights.safetensors").read_bytes()
        == Path("reference/weights.safetensors").read_bytes()
    )


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_interrupts_a_blocked_environment(second):
    class Stuck(gymnasium.Wrapper):
        armed = False

        def step(self, action):
            if Stuck.armed:
                os.kill(os.getpid(), signal.SIGTERM)
                threading.Timer(0.3, os.kill, (os.getpid(), second)).start()
                time.sleep(60)
                pytest.fail("the second signal was ignored")
            return super().step(action)

    spec = resolve_run("ppo", lambda: Stuck(gymnasium.make("CartPole-v1")), SMALL_PPO)
    with pytest.raises(SystemExit) as exit_info:
        train_run(spec, Path("run"), on_progress=lambda *_: setattr(Stuck, "armed", True))
    assert exit_info.value.code == 128 + second


@pytest.mark.parametrize("variable_value", ["1", "1,4"])
def test_a_convolutional_run_respects_omp_num_threads(monkeypatch, variable_value):
    monkeypatch.setenv("OMP_NUM_THREADS", variable_value)
    threads = []
    task = zoo.Task("Match-v0", {"sees": "image"})
    spec = resolve_run("ppo", task, SMALL_PPO, {"steps": 32})
    train_run(
        spec, Path("run"), count_usable_cores(), lambda *_: threads.append(torch.get_num_threads())
    )
    assert threads == [1]


class Upper(risk.CVaR):
    def h(self, mass):
        return np.maximum(mass - 1 + self.alpha, 0) / self.alpha


class Tail(risk.RiskMeasure):
    def __init__(self, alpha):
        self.alpha = alpha

    def __call__(self, returns, weights=None):
        return risk.cvar(returns, self.alpha, weights)


class Opaque(risk.RiskMeasure):
    def __init__(self, alpha):
        self._inner = risk.CVaR(alpha)

    def __call__(self, returns, weights=None):
        return self._inner(returns, weights)


@dataclass
class Scaled(DirectVariance):
    factor: float


def test_a_subclass_of_a_measure_keeps_its_identity():
    agent = {"risk": Upper(0.3), "hidden": [32], "learning_rate": 0.02, "target_rate": 0.2}
    data = {"steps_per_update": 40, "warmup_steps": 500, "rollout_steps": 8, "final_epsilon": 0.5}
    train_run(
        resolve_run("iqn", "Bandit-v0", {"steps": 20_000, "agent": agent, "data": data}),
        Path("run"),
    )
    with pytest.raises(InputError, match=r"Upper\(alpha=0.3\)"):
        zoo.load_policy("run")
    policy = zoo.load_policy("run", trusted=True)
    assert (type(policy.risk), policy.risk.alpha) == (Upper, 0.3)
    assert (policy.act(0), policy.act(0, risk="cvar:0.3")) == (1, 0)
    with pytest.raises(InputError, match="acts on cvar"):
        fit("iqn-static", "Bandit-v0", agent={"risk": Upper(0.3)})


@pytest.mark.parametrize(
    ("agent", "key", "factory"),
    [
        ("iqn", "risk", Tail),
        ("iqn", "risk", Opaque),
        ("iqn", "risk", lambda alpha: risk.Blend(0.5, Tail(alpha))),
        ("ppo-vpac", "penalty", Scaled),
    ],
)
def test_two_objects_of_one_class_are_two_runs(agent, key, factory):
    first, repeated, second = (
        resolve_run(agent, "Bandit-v0", {"agent": {key: factory(alpha)}}).describe()
        for alpha in (0.1, 0.1, 0.9)
    )
    assert first == repeated != second


def test_a_measure_is_parsed_from_its_string_or_rejected():
    assert risk.parse(str(Tail(np.float64(0.25))))(np.arange(1, 11)) == pytest.approx(1.8)
    assert risk.parse(f"{__name__}:Tail(0.25)").alpha == 0.25
    with pytest.raises(InputError, match="pass the object itself"):
        risk.parse(str(Opaque(0.25)))


def test_observations_outside_the_tiles_stop_the_run():
    def create_narrow_env():
        env = gymnasium.make("MountainCar-v0")
        space = gymnasium.spaces.Box(np.float32([-1.2, -1e-3]), np.float32([0.6, 1e-3]))
        return gymnasium.wrappers.TransformObservation(env, lambda observation: observation, space)

    with pytest.raises(TrainingError, match=r"component 1 .* bounds \[-0.001, 0.001\]"):
        fit("ac", create_narrow_env, episodes=5)

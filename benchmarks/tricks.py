"""The gain of each speed trick, by switching it off: python benchmarks/tricks.py [TRICK ...]

Each measurement is a forked process on one core that runs with the defaults and a small budget.
"""

import argparse
import multiprocessing
import os
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

import zoo
from zoo.agents.dsac import agent as dsac_agent
from zoo.agents.ppo.policy import ActorPolicy
from zoo.internals.learning import Adam
from zoo.policy.neural import NeuralPolicy
from zoo.risk import losses
from zoo.training import train
from zoo.training.resolve import resolve_run

WARMUP_FRACTION = 0.3  # of the budget, which is not timed


def time_training(agent, env, settings):
    times = []

    def record_time(progress, _):
        if progress >= WARMUP_FRACTION:
            times.append(time.perf_counter())

    with TemporaryDirectory() as directory:
        train.train_run(resolve_run(agent, env, settings), Path(directory), on_progress=record_time)
    return times[-1] - times[0]


def time_evaluation(env):
    task = zoo.Task(env)
    policy = ActorPolicy(task.observation_space, task.action_space)
    start_time = time.perf_counter()
    zoo.evaluate(policy, task)
    return time.perf_counter() - start_time


# Each trick has a workload, and the attribute whose replacement switches it off.
TRICKS = {
    "fused-adam": (
        partial(time_training, "iqn", "CartPole-v1", {"steps": 8192}),
        (Adam, "step", torch.optim.Adam.step),
    ),
    "quantile-kernel": (
        partial(time_training, "dsac", "Pendulum-v1", {"steps": 2048, "data.warmup_steps": 256}),
        (dsac_agent, "quantile_loss", losses.quantile_loss),
    ),
    "numpy-acting": (
        partial(time_evaluation, "MountainCar-v0"),
        (NeuralPolicy, "get_numpy_layers", lambda *_: None),
    ),
}


def time_workload(trick, is_enabled):
    workload, replacement = TRICKS[trick]
    if not is_enabled:
        setattr(*replacement)
    return workload()


def time_in_new_process(trick, is_enabled):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(time_workload, (trick, is_enabled))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tricks", nargs="*", default=list(TRICKS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name in arguments.tricks:
        ratios = [
            time_in_new_process(name, False) / time_in_new_process(name, True)
            for _ in range(arguments.repeats)
        ]
        print(f"{name}: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")

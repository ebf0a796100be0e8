"""The returns and the memory use of the default settings.

python benchmarks/learning.py [control] [minatar] [pong] [memory]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
from lightning.pytorch.callbacks import LambdaCallback

import zoo
from zoo.stats.across_seeds import estimate_named_mean
from zoo.studies.executor import Placement, map_on_processes
from zoo.training.resolve import resolve_run
from zoo.training.train import train_run


def train_and_evaluate(job):
    env, settings = job
    with tempfile.TemporaryDirectory() as output_directory:
        train_run(resolve_run("iqn", env, settings), Path(output_directory))
        return zoo.evaluate(output_directory).mean


def report_returns(env, seeds, **settings):
    jobs = [(env, {"seed": seed, **settings}) for seed in seeds]
    results = sorted(
        map_on_processes(train_and_evaluate, jobs, env, Placement()),
        key=lambda result: result[0][1]["seed"],
    )
    means = [round(mean, 1) for _, mean in results]
    print(
        env,
        "{mean:.1f} [{mean_lo:.1f}, {mean_hi:.1f}]".format(**estimate_named_mean("mean", means)),
        means,
    )


def report_control():
    for env in "CartPole-v1", "Acrobot-v1":
        report_returns(env, range(5, 10))  # seeds 0 to 4 were used to choose the defaults


def report_minatar():
    env = "MinAtar/Breakout-v1"
    rng = np.random.default_rng(0)
    action_count = zoo.Task(env).action_space.n
    print(
        "random policy:",
        zoo.evaluate(lambda _: rng.integers(action_count), env, episodes=1000).mean,
    )
    report_returns(env, range(2), steps=100_000)


def measure_resident_memory(job):
    """Return the step count and the resident bytes after each batch."""
    spec = resolve_run(*job)
    samples = []

    def record_memory(progress, curve):
        samples.append((progress * spec.budget, psutil.Process().memory_info().rss))

    with tempfile.TemporaryDirectory() as output_directory:
        train_run(spec, Path(output_directory), on_progress=record_memory)
    return np.array(samples).T


def report_pong():
    """Train briefly, and print the size of the replay buffer's arrays per step."""
    bytes_per_step = []

    def record_buffer_size(trainer, agent):
        arrays = trainer.datamodule.buffer.columns.values()
        bytes_per_step.append(
            sum(array.nbytes for array in arrays) / trainer.datamodule.settings.buffer_size
        )

    settings = {"steps": 2048, "data": {"warmup_steps": 512, "steps_per_update": 128}}
    callbacks = {"trainer.callbacks": [LambdaCallback(on_train_end=record_buffer_size)]}
    with tempfile.TemporaryDirectory() as output_directory:
        train_run(resolve_run("iqn", "ALE/Pong-v5", settings, callbacks), Path(output_directory))
    print(f"ALE/Pong-v5: {bytes_per_step[0]:.0f} bytes of replay memory for each step")


def report_memory():
    """Print the peak memory of runs with ten times the default budget."""
    jobs = [(agent, "zoo/Portfolio-v0") for agent in ("iqn", "ppo-vpac")]
    jobs = [(*job, {"steps": 10 * resolve_run(*job).budget}) for job in jobs]
    for job, (steps, resident_bytes) in map_on_processes(
        measure_resident_memory, jobs, "memory", Placement()
    ):
        peaks = [
            round(resident_bytes[steps <= fraction * steps[-1]].max() / 1e6)
            for fraction in (0.1, 0.3, 1)
        ]
        print(*job, "peak MB after 10%, 30% and all of the steps:", peaks)


if __name__ == "__main__":
    benchmarks = {
        "control": report_control,
        "minatar": report_minatar,
        "pong": report_pong,
        "memory": report_memory,
    }
    for name, benchmark in benchmarks.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            benchmark()

"""Objectives, constraints and action masks on environments that the studies do not use.

python benchmarks/objectives.py [forms] [taxi] [bullet]

`bullet` needs: pip install pybullet && pip install --no-deps bullet-safety-gym==1.4.0
"""

import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import zoo
from zoo.studies.executor import Placement, map_on_processes
from zoo.training.resolve import resolve_run
from zoo.training.run_directory import RunDirectory
from zoo.training.train import train_run

SEEDS = range(3)
SCALES = {"x0.001": 1e-3, "x1000": 1e3}


class RewardFormWrapper(gymnasium.Wrapper):
    """The same returns, in another unit, paid at the end, or ended by truncation."""

    def __init__(self, env, form):
        super().__init__(env)
        self.form = form

    def reset(self, **options):
        self.pending_reward = 0.0
        return super().reset(**options)

    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        if self.form == "paid at the end":
            self.pending_reward += reward
            reward = self.pending_reward * terminated
        use_truncation = self.form == "truncated"
        return (
            observation,
            SCALES.get(self.form, 1) * reward,
            terminated and not use_truncation,
            terminated and use_truncation,
            info,
        )


def train_policy(agent, task, settings):
    with tempfile.TemporaryDirectory() as output_directory:
        train_run(resolve_run(agent, task, settings), Path(output_directory))
        run_directory = RunDirectory(Path(output_directory))
        return (
            zoo.load_policy(output_directory),
            run_directory.read_curve(),
            run_directory.read_record(),
        )


def measure_cvar(job):
    form, seed = job
    wrappers = [{RewardFormWrapper: {"form": form}}] if form != "plain" else []
    task = zoo.Task("zoo/Execution-v0", wrappers=wrappers)
    policy, _, _ = train_policy("ppo-cvar", task, {"seed": seed})
    return zoo.evaluate(policy, task, episodes=30_000).cvar / SCALES.get(form, 1)


def report_forms():
    names = "plain", *SCALES, "paid at the end", "truncated"
    jobs = [(form, seed) for form in names for seed in SEEDS]
    cvar_by_job = dict(map_on_processes(measure_cvar, jobs, "forms", Placement()))
    for form in names:
        values = [round(cvar_by_job[form, seed], 3) for seed in SEEDS]
        print(f"Execution, {form}: median CVaR {np.median(values)} of {values}", flush=True)


class RemoveMaskWrapper(gymnasium.Wrapper):
    def reset(self, **options):
        return super().reset(**options)[0], {}

    def step(self, action):
        return *super().step(action)[:4], {}


def count_taxi_steps(job):
    use_masks, seed = job
    task = zoo.Task("Taxi", wrappers=[] if use_masks else [RemoveMaskWrapper])
    _, curve, _ = train_policy("ppo", task, {"seed": seed, "steps": 400_000})
    return next((int(point["steps"]) for point in curve if point.get("mean", -1) > 0), None)


def report_taxi():
    jobs = [(use_masks, seed) for use_masks in (True, False) for seed in SEEDS]
    steps_by_job = dict(map_on_processes(count_taxi_steps, jobs, "taxi", Placement()))
    for use_masks in True, False:
        steps = [steps_by_job[use_masks, seed] for seed in SEEDS]
        print(
            f"Taxi, masks={use_masks}: steps to a mean above 0, within 400,000: {steps}", flush=True
        )


def measure_bullet_cost(max_cost):
    task = zoo.Task("bullet_safety_gym:SafetyBallCircle-v0", failure="cost")
    policy, _, record = train_policy("ppo", task, {"steps": 400_000, "agent.max_cost": max_cost})
    evaluation = zoo.evaluate(policy, task, episodes=100)
    return evaluation.mean, evaluation.cost, evaluation.get_interval("cost"), record.get("limits")


def report_bullet():
    for max_cost, metrics in map_on_processes(
        measure_bullet_cost, [None, 25], "bullet", Placement()
    ):
        print(
            f"SafetyBallCircle, max_cost={max_cost}: mean, cost, its interval, the run's check:",
            metrics,
        )


if __name__ == "__main__":
    benchmarks = {"forms": report_forms, "taxi": report_taxi, "bullet": report_bullet}
    for name, benchmark in benchmarks.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            benchmark()

"""riskzoo's implementation of each workload of benchmarks/speed.py."""

from pathlib import Path

import numpy as np
from timing import read_clock, record_progress, report_rate, time_calls, workload

import zoo
from zoo.training.resolve import resolve_run


def build_settings():
    if workload.method == "tabular":
        paper_settings = {"all_actions": False, "psi": 0.015, "actor_step": 0.01}
        return {"episodes": workload.steps, "agent": paper_settings}
    agent = {"hidden": workload.hidden, "batch_size": workload.batch}
    if workload.method in ("iqn", "qrdqn"):
        agent |= {"levels": workload.levels, "learning_rate": 1e-3}
        data = {"n_step": workload.n_step, "steps_per_update": workload.envs, "buffer_size": 20_000}
    elif workload.method == "dsac":
        agent |= {"levels": workload.levels}
        data = {"n_step": 1, "steps_per_update": 1, "rollout_steps": 8, "warmup_steps": 256}
    else:
        agent |= {"epochs": workload.epochs, "learning_rate": 3e-4, "log_std": 0}
        data = {"rollout_steps": workload.rollout}
    # The timing is of the start of a long run.
    return {
        "steps": 8 * workload.steps,
        "agent": agent,
        "data": {"num_envs": workload.envs, **data},
    }


class TimedPhysics:
    """Sums the time spent inside `mujoco.batch`, which is the physics cost of the same actions."""

    seconds = 0.0

    @classmethod
    def install(cls):
        from mujoco.batch import Batch

        step = Batch.step

        def step_with_timing(*args, **kwargs):
            start_time = read_clock()
            step(*args, **kwargs)
            cls.seconds += read_clock() - start_time

        Batch.step = step_with_timing


def measure_gymnasium_rate(steps=2000):
    """Measure the steps per second of the environment alone in Gymnasium, on random actions."""
    import gymnasium

    env = gymnasium.make(workload.env, disable_env_checker=True)
    actions = [env.action_space.sample() for _ in range(steps)]
    env.reset(seed=0)
    start_time = read_clock()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (read_clock() - start_time)


def time_training():
    from zoo.training.train import train_run

    agent = {"tabular": "vpac"}.get(workload.method, workload.method)
    spec = resolve_run(agent, workload.env, build_settings(), getattr(workload, "settings", {}))
    physics_samples = []

    def handle_progress(progress, curve):
        completed = round(progress * spec.budget)
        record_progress(curve[-1]["steps"] if workload.method == "tabular" else completed)
        if completed >= workload.warmup:
            physics_samples.append((completed, TimedPhysics.seconds))
        if completed >= workload.steps:
            steps, seconds = np.subtract(physics_samples[-1], physics_samples[0])
            report_rate(stepping=steps / seconds if seconds else measure_gymnasium_rate())

    train_run(spec, Path("run"), on_progress=handle_progress)


def time_acting():
    policy = zoo.load_policy(workload.policy)
    observation = zoo.Task(workload.env).make().reset(seed=0)[0]
    time_calls(lambda: policy.act(observation))
    report_rate()


def time_evaluation():
    policy = zoo.load_policy(workload.policy)
    task = zoo.Task(workload.env)
    zoo.evaluate(policy, task, episodes=2)
    TimedPhysics.seconds = 0.0
    record_progress(0)
    zoo.evaluate(policy, task, episodes=workload.steps)
    record_progress(workload.steps)
    report_rate(stepping=workload.steps / TimedPhysics.seconds)


if workload.env.endswith("-v5"):
    TimedPhysics.install()
{"act": time_acting, "evaluate": time_evaluation}.get(workload.method, time_training)()

"""PPO with 1 ms per environment step, on one and two cores: python benchmarks/workers.py

Stable-Baselines3 runs the same environment and settings on two cores, in its SubprocVecEnv.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import gymnasium

NUM_ENVS = 16
ROLLOUT_STEPS = 64
BATCH_SIZE = 512
EPOCHS = 10
ROLLOUT_COUNT = 5
REPEATS = 3
EPISODES = 48


class SlowCartPole(gymnasium.Wrapper):
    """CartPole, with each step padded to 1 ms of CPU time."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        deadline = time.thread_time() + 1e-3
        result = super().step(action)
        while time.thread_time() < deadline:
            pass
        return result


def compute_step_rate(timestamps):
    """Compute the steps per second after the first rollout, from the end time of each update."""
    return NUM_ENVS * ROLLOUT_STEPS * (len(timestamps) - 1) / (timestamps[-1] - timestamps[0])


def time_riskzoo():
    import zoo
    from zoo.cores import count_usable_cores
    from zoo.training.resolve import resolve_run
    from zoo.training.train import train_run

    task = zoo.Task(SlowCartPole)
    timestamps = []
    agent = {"hidden": [64, 64], "batch_size": BATCH_SIZE, "epochs": EPOCHS}
    data = {"num_envs": NUM_ENVS, "rollout_steps": ROLLOUT_STEPS}
    spec = resolve_run(
        "ppo",
        task,
        {"steps": NUM_ENVS * ROLLOUT_STEPS * ROLLOUT_COUNT, "agent": agent, "data": data},
    )
    with tempfile.TemporaryDirectory() as output_directory:
        train_run(
            spec,
            Path(output_directory),
            count_usable_cores(),
            lambda *_: timestamps.append(time.perf_counter()),
        )
        policy = zoo.load_policy(output_directory)
    start_time = time.perf_counter()
    evaluation = zoo.evaluate(
        policy, task, episodes=EPISODES, alpha=0.5, threads=count_usable_cores()
    )
    return {
        "training": compute_step_rate(timestamps),
        "evaluation": evaluation.returns.sum() / (time.perf_counter() - start_time),
        "result": [float(weights.sum()) for weights in policy.tensors().values()]
        + evaluation.returns.tolist(),
    }


def time_baselines():
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    torch.set_num_threads(1)
    env = SubprocVecEnv([SlowCartPole] * NUM_ENVS, start_method="fork")
    timestamps = []
    model = PPO(
        "MlpPolicy", env, n_steps=ROLLOUT_STEPS, batch_size=BATCH_SIZE, n_epochs=EPOCHS, seed=0
    )
    for _ in range(ROLLOUT_COUNT):
        model.learn(NUM_ENVS * ROLLOUT_STEPS, reset_num_timesteps=False)
        timestamps.append(time.perf_counter())
    env.close()
    return {"training": compute_step_rate(timestamps)}


def run_contender(python, contender, core_count):
    cores = sorted(os.sched_getaffinity(0))[-core_count:]
    process = subprocess.run(
        [python, __file__, contender],
        env={name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(process.stdout.splitlines()[-1])


def main(repeats):
    from runner import install_peers
    from speed import format_range

    runs = {"One core": [], "Two cores": [], "SubprocVecEnv": []}
    for _ in range(repeats):
        runs["One core"].append(run_contender(sys.executable, "riskzoo", 1))
        runs["Two cores"].append(run_contender(sys.executable, "riskzoo", 2))
        runs["SubprocVecEnv"].append(run_contender(install_peers(), "baselines", 2))
    print("| Work | Beside | Its steps a second | Ours on two cores | Ratio |\n" + "|---" * 5 + "|")
    for phase, reference in [
        ("training", "One core"),
        ("training", "SubprocVecEnv"),
        ("evaluation", "One core"),
    ]:
        rates, reference_rates = (
            [run[phase] for run in runs[name]] for name in ("Two cores", reference)
        )
        ratios = format_range(
            [
                rate / reference_rate
                for rate, reference_rate in zip(rates, reference_rates, strict=True)
            ]
        )
        print(
            f"| {phase} | {reference} | {median(reference_rates):,.0f} "
            f"| {median(rates):,.0f} | {ratios} |"
        )
    results = [run["result"] for run in runs["One core"] + runs["Two cores"]]
    print("The same weights and returns on one core and on two:", results[1:] == results[:-1])


if __name__ == "__main__":
    argument = sys.argv[1] if sys.argv[1:] else str(REPEATS)
    if argument.isdigit():
        main(int(argument))
    else:
        print(json.dumps({"riskzoo": time_riskzoo, "baselines": time_baselines}[argument]()))

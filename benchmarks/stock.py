"""The tracked MuJoCo policies on unmodified Gymnasium, against the study's own evaluation.

python benchmarks/stock.py [ROW] [EPISODES], after dvc repro -s evaluate-mujoco
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd

import zoo
from zoo.studies.executor import Placement, map_on_processes

ROOT = Path(__file__).parents[1]
PERMUTATION_COUNT = 9999
# Functions of returns [policy, episode].
METRICS = {
    "mean": np.mean,
    "variance": lambda returns: returns.var(1, ddof=1).mean(),
    "median variance": lambda returns: np.median(returns.var(1, ddof=1)),
}


def run_episodes(job):
    env_id, row, seed, episodes = job
    policy = zoo.load_policy(ROOT / f"models/mujoco/{env_id}/{row}/seed-{seed}")
    env = gymnasium.make(env_id)
    returns = np.zeros(episodes)
    for episode in range(episodes):
        episode_seed = seed * episodes + episode
        observation, _ = env.reset(seed=episode_seed)
        done = False
        policy.reset(episode_seed)
        while not done:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            returns[episode] += reward
            done = terminated or truncated
    return returns


def compute_p_value(metric, study_returns, gymnasium_returns):
    """Test the difference in `metric` by permuting each policy's episodes between the samples."""
    pooled_returns = np.hstack([study_returns, gymnasium_returns])
    rng = np.random.default_rng(0)
    splits = (
        np.hsplit(rng.permuted(pooled_returns, axis=1), [study_returns.shape[1]])
        for _ in range(PERMUTATION_COUNT)
    )
    differences = np.array([metric(first) - metric(second) for first, second in splits])
    return (
        1 + (abs(differences) >= abs(metric(study_returns) - metric(gymnasium_returns))).sum()
    ) / (1 + PERMUTATION_COUNT)


def main(row="ppo-downside", episodes="100"):
    evaluated = pd.read_parquet(ROOT / "evaluations/mujoco/returns.parquet")
    unperturbed = evaluated[(evaluated["row"] == row) & (evaluated["condition"] == "")]
    for env_id, env_rows in unperturbed.groupby("task"):
        study_returns = {
            seed: seed_rows["value"].to_numpy() for seed, seed_rows in env_rows.groupby("seed")
        }
        jobs = [(env_id, row, int(seed), int(episodes)) for seed in study_returns]
        returns_by_job = dict(map_on_processes(run_episodes, jobs, env_id, Placement()))
        samples = (
            np.array(list(study_returns.values())),
            np.array([returns_by_job[job] for job in jobs]),
        )
        for name, metric in METRICS.items():
            values = " | ".join(f"{metric(returns):.0f}" for returns in samples)
            print(
                f"| {env_id} | {name} | {values} | {compute_p_value(metric, *samples):.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The registered champions of ppo-reliable on unmodified Gymnasium, with added action noise.

python benchmarks/champions.py [EPISODES], after make repro
"""

import sys

import gymnasium
import numpy as np

import zoo
from zoo.stats.intervals import proportion_interval
from zoo.studies.executor import Placement, map_on_processes

ENV_IDS = "Walker2d-v5", "Hopper-v5", "HalfCheetah-v5"
ACTION_NOISE_STD = 0.1
MIN_CHEETAH_RETURN = 3000  # a lower return means that HalfCheetah has flipped over
CHUNK_COUNT = 2  # per environment, so that both cores stay busy


def run_episodes(job):
    """Return each episode's return, and whether it failed."""
    env_id, seeds = job
    policy = zoo.load_policy(f"models:/ppo-reliable-{env_id.lower()}@champion")
    env = gymnasium.make(env_id)
    outcomes = []
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        episode_return = 0.0
        done = False
        policy.reset(seed)
        rng = np.random.default_rng([seed, 1])
        while not done:
            action = policy.act(observation) + rng.normal(
                0, ACTION_NOISE_STD, env.action_space.shape
            )
            observation, reward, terminated, truncated, _ = env.step(action.clip(-1, 1))
            episode_return += reward
            done = terminated or truncated
        outcomes.append(
            (
                episode_return,
                episode_return < MIN_CHEETAH_RETURN if "Cheetah" in env_id else terminated,
            )
        )
    return outcomes


def main(episodes="1000"):
    jobs = [
        (env_id, range(chunk, int(episodes), CHUNK_COUNT))
        for env_id in ENV_IDS
        for chunk in range(CHUNK_COUNT)
    ]
    outcomes_by_job = dict(map_on_processes(run_episodes, jobs, "champions", Placement()))
    print("| Task | Mean | Variance | Failed | At most |")
    for env_id in sorted(ENV_IDS):
        returns, failed = np.concatenate(
            [outcomes_by_job[job] for job in jobs if job[0] == env_id]
        ).T
        failure_count = int(failed.sum())
        upper_bound = proportion_interval(failure_count, len(failed), 0.95).high
        cells = (
            f"{returns.mean():.0f} | {returns.var(ddof=1):.0f} | {failure_count} of {len(failed):,}"
        )
        print(f"| {env_id} | {cells} | {upper_bound:.2%} |")


if __name__ == "__main__":
    main(*sys.argv[1:])

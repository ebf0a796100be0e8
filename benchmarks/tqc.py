"""Risk-neutral dsac's return against SBX's TQC: python benchmarks/tqc.py [--sides ...]

Both have two critics of 25 quantiles, the same layers, a batch of 256, a learning rate of 0.001
and one update for each step. The final policy runs 20 episodes without noise.
"""

import argparse
import os
from statistics import mean

from runner import run_contender

COMMON_SETTINGS = {"levels": 25, "batch": 256, "learning_rate": 1e-3, "envs": 4, "episodes": 20}
SETTINGS_BY_ENV = {
    "Pendulum-v1": {"steps": 20_000, "warmup": 1000, "hidden": [64, 64]},
    "HalfCheetah-v5": {"steps": 50_000, "warmup": 5000, "hidden": [256, 256]},
}
SCRIPTS = {"dsac": "tqc_riskzoo.py", "TQC": "tqc_baselines.py"}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tasks", nargs="+", default=list(SETTINGS_BY_ENV), choices=SETTINGS_BY_ENV
    )
    parser.add_argument("--sides", nargs="+", default=list(SCRIPTS), choices=SCRIPTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    print("| Task | Agent | Each seed | Mean | CPU seconds of a run |\n" + "|---" * 5 + "|")
    for env in arguments.tasks:
        for agent in arguments.sides:
            jobs = (
                COMMON_SETTINGS | SETTINGS_BY_ENV[env] | {"env": env, "seed": seed}
                for seed in arguments.seeds
            )
            runs = [run_contender(SCRIPTS[agent], job, arguments.core) for job in jobs]
            seed_scores = ", ".join(f"{run['score']:.0f}" for run in runs)
            score, seconds = (mean(run[key] for run in runs) for key in ("score", "cpu"))
            print(f"| {env} | {agent} | {seed_scores} | {score:.0f} | {seconds:.0f} |", flush=True)

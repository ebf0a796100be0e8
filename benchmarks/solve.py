"""Whole-process time to a good policy: python benchmarks/solve.py [--sides ...] [--record FILE]

A policy is good once the last 20 episodes of training, with their exploration noise, average the
environment's goal. Each run is one process on one core, timed from start to exit. riskzoo runs
`ppo` with its defaults, and the peers run PPO with the tuned settings of the RL Baselines3 Zoo.
"""

import argparse
import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from queue import SimpleQueue
from statistics import median

from runner import run_contender

GOALS = {"HalfCheetah-v5": 4000, "Hopper-v5": 2000}
RISKZOO = "riskzoo"
SCRIPTS = {RISKZOO: "solve_riskzoo.py"} | dict.fromkeys(
    ("sbx", "stable_baselines3"), "solve_baselines.py"
)


def get_run_key(run):
    return run["env"], run["library"], run["seed"]


def run_jobs(jobs, cores, record_path):
    """Run the jobs in parallel, each on a core of its own."""
    free_cores = SimpleQueue()
    for core in cores:
        free_cores.put(core)

    def run_job(job):
        core = free_cores.get()
        result = job | run_contender(SCRIPTS[job["library"]], job, core)
        free_cores.put(core)
        print(json.dumps(result), flush=True)
        if record_path and job["library"] != RISKZOO:
            with record_path.open("a") as file:
                print(json.dumps(result), file=file)
        return result

    with ThreadPoolExecutor(len(cores)) as pool:
        return list(pool.map(run_job, jobs))


def compute_median_time(runs, clock):
    """Return the median time, and whether runs that missed the goal make it a lower bound."""
    median_time = median(run[clock] for run in runs)
    upper_bound = median(run[clock] if run["reached"] else math.inf for run in runs)
    return median_time, median_time < upper_bound


def print_table(runs, clock):
    print(f"| Task | Library | Each seed: {clock} s (1000 steps) | Median | Over ours |")
    print("|---" * 5 + "|")
    for env in GOALS:
        riskzoo_seconds = None
        for library in SCRIPTS:
            library_runs = sorted(
                (run for run in runs if get_run_key(run)[:2] == (env, library)), key=get_run_key
            )
            if not library_runs:
                continue
            seed_cells = ", ".join(
                f"{'' if run['reached'] else '>'}{run[clock]:.1f} ({run['steps'] / 1000:.0f})"
                for run in library_runs
            )
            seconds, is_lower_bound = compute_median_time(library_runs, clock)
            sign = ">" if is_lower_bound else ""
            ratio = f"{sign}{seconds / riskzoo_seconds:.1f}" if riskzoo_seconds else ""
            if library == RISKZOO and not is_lower_bound:
                riskzoo_seconds = seconds
            print(f"| {env} | {library} | {seed_cells} | {sign}{seconds:.1f} | {ratio} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(GOALS), choices=GOALS)
    parser.add_argument("--sides", nargs="*", default=list(SCRIPTS), choices=SCRIPTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cap", type=float, default=360, help="CPU seconds of one run")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, each on its own core")
    parser.add_argument("--record", type=Path, help="keeps the peers' runs, to run each only once")
    arguments = parser.parse_args()
    record_path = arguments.record
    cached_runs = (
        list(map(json.loads, record_path.read_text().splitlines()))
        if record_path and record_path.exists()
        else []
    )
    jobs = [
        {"env": env, "library": library, "seed": seed, "goal": GOALS[env], "cap": arguments.cap}
        for env, library, seed in product(arguments.tasks, arguments.sides, arguments.seeds)
        if (env, library, seed) not in map(get_run_key, cached_runs)
    ]
    runs = cached_runs + run_jobs(
        jobs, sorted(os.sched_getaffinity(0))[-arguments.jobs :], record_path
    )
    for clock in "wall", "cpu":
        print_table(runs, clock)

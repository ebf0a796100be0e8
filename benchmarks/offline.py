"""Offline updates per second against d3rlpy, on one core: python benchmarks/offline.py

Both libraries alternate, and learn from the same episodes with equal layers, batch size and
number of quantiles.
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from runner import run_contender
from speed import format_range

import zoo

# For each agent: d3rlpy's closest one, and the policy, environment and exploration of the dataset.
PAIRS = {
    "iqn": ("DiscreteBCQ", "optimal", "zoo/Maintenance-v0", {"uniform": 0.3}),
    "dsac": ("TD3PlusBC", "zoo.envs.hedging:delta_hedge", "zoo/Hedging-v0", {"noise": 0.15}),
}
EPISODES = 2000
RISKZOO_WORKLOAD = {"warmup": 256, "steps": 1280}
D3RLPY_WORKLOAD = {"warmup": 50, "steps": 300, "environment": "d3rlpy"}


def compare_agent(agent, directory, arguments):
    peer, policy, task, exploration = PAIRS[agent]
    path = zoo.record(
        policy, task, episodes=EPISODES, out=directory / f"{agent}.parquet", **exploration
    )
    arrays = zoo.Task(path).log
    np.savez(path.with_suffix(".npz"), **arrays.steps, starts=arrays.starts)
    workload = {"dataset": str(path), "batch": 256, "levels": 32, "hidden": [arguments.width] * 2}
    workload |= {"clock": arguments.clock}
    core = max(os.sched_getaffinity(0))
    riskzoo_rates = []
    peer_rates = []
    riskzoo_workload = workload | RISKZOO_WORKLOAD | {"method": agent}
    peer_workload = workload | D3RLPY_WORKLOAD | {"method": peer}
    for _ in range(arguments.repeats):
        riskzoo_rates.append(run_contender("offline_riskzoo.py", riskzoo_workload, core)["rate"])
        peer_rates.append(run_contender("offline_d3rlpy.py", peer_workload, core)["rate"])
    ratios = format_range(np.divide(riskzoo_rates, peer_rates))
    print(
        f"| {agent} | {median(riskzoo_rates):,.0f} | {peer} "
        f"| {median(peer_rates):,.0f} | {ratios} |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(PAIRS))
    parser.add_argument("--width", type=int, default=64, help="of the two hidden layers")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--clock", choices=("wall", "cpu"), default="wall", help="cpu suits a shared machine"
    )
    arguments = parser.parse_args()
    print(
        "| Agent | Updates a second | d3rlpy | Updates a second | Ratio |",
        "|---" * 5 + "|",
        sep="\n",
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in arguments.agents:
            compare_agent(name, Path(temporary_directory), arguments)

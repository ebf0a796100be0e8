"""Speed against peer libraries, alternating on one core: python benchmarks/speed.py [NAME ...]"""

import argparse
import os
from statistics import median

from runner import BENCHMARK_DIRECTORY, run_contender

POLICY_PATH_TEMPLATE = str(BENCHMARK_DIRECTORY.parent / "models/mujoco/{}/ppo/seed-40")

SB3 = {"Stable-Baselines3": ("baselines.py", {"library": "stable_baselines3"})}
SBX = {"SBX": ("baselines.py", {"library": "sbx"})}
SB3_AND_SBX = SB3 | SBX
CONTRIB = {"sb3-contrib": ("baselines.py", {"library": "sb3_contrib"})}
TIANSHOU = {"Tianshou": ("tianshou_iqn.py", {})}
RISKZOO_PPO = {"our ppo": ("riskzoo.py", {"method": "ppo", "settings": {}})}

PPO_16_ENVS = {
    "method": "ppo",
    "envs": 16,
    "rollout": 256,
    "batch": 512,
    "epochs": 10,
    "hidden": [64, 64],
}
PPO_16_ENVS |= {"warmup": 8192, "steps": 24_576}
PPO_1_ENV = PPO_16_ENVS | {"envs": 1, "rollout": 2048, "batch": 64, "warmup": 4096, "steps": 8192}
REPLAY = {"env": "CartPole-v1", "envs": 10, "batch": 64, "levels": 32, "n_step": 3}
REPLAY |= {"hidden": [64, 64, 64], "warmup": 2000, "steps": 8000}
DSAC = {"method": "dsac", "env": "Pendulum-v1", "envs": 8, "batch": 256, "levels": 25}
DSAC |= {"hidden": [64, 64], "warmup": 640, "steps": 1664}
PPO_256_ENVS = PPO_16_ENVS | {
    "env": "CartPole-v1",
    "envs": 256,
    "rollout": 32,
    "batch": 2048,
    "epochs": 4,
}
PPO_256_ENVS |= {"warmup": 16_384, "steps": 81_920}
CHEETAH = {"env": "HalfCheetah-v5"}
HOPPER = {"env": "Hopper-v5"}
CONSTRAINED = {"settings": {"agent.max_failure": 0.1}}
VECTOR = {"settings": {"env.vectorization_mode": "vector_entry_point"}}

WORKLOADS = {
    "ppo-halfcheetah": (PPO_16_ENVS | CHEETAH, SB3_AND_SBX),
    "ppo-vpac-halfcheetah": (PPO_16_ENVS | CHEETAH | {"method": "ppo-vpac"}, RISKZOO_PPO),
    "ppo-cvar-halfcheetah": (PPO_16_ENVS | CHEETAH | {"method": "ppo-cvar"}, RISKZOO_PPO),
    "ppo-limit-hopper": (PPO_16_ENVS | HOPPER | CONSTRAINED, RISKZOO_PPO),
    "ppo-hopper": (PPO_16_ENVS | HOPPER, {}),
    "ppo-walker2d": (PPO_16_ENVS | {"env": "Walker2d-v5"}, {}),
    "ppo-1-env-halfcheetah": (PPO_1_ENV | CHEETAH, SB3_AND_SBX),
    "ppo-1-env-cartpole": (PPO_1_ENV | {"env": "CartPole-v1"}, SB3_AND_SBX),
    "iqn-cartpole": (REPLAY | {"method": "iqn"}, TIANSHOU),
    "qrdqn-cartpole": (REPLAY | {"method": "qrdqn"}, CONTRIB),
    "tabular-vpac": (
        {"method": "tabular", "env": "zoo/FourRooms-v0", "warmup": 1, "steps": 10**6},
        {},
    ),
    "act": (PPO_1_ENV | HOPPER | {"method": "act", "warmup": 500, "steps": 10_000}, SB3),
    "evaluate-hopper": (HOPPER | {"method": "evaluate", "warmup": 0, "steps": 100}, {}),
    "ppo-pendulum": (PPO_16_ENVS | {"env": "Pendulum-v1"}, SB3_AND_SBX),
    "ppo-swimmer": (PPO_16_ENVS | {"env": "Swimmer-v5"}, SB3_AND_SBX),
    "ppo-256x256": (PPO_16_ENVS | CHEETAH | {"hidden": [256, 256], "steps": 16_384}, SB3_AND_SBX),
    "ppo-vector-cartpole": (PPO_256_ENVS | VECTOR, SB3),
    "dsac-64x64": (DSAC, SBX),
    "dsac-256x256": (DSAC | {"hidden": [256, 256], "steps": 1152}, SBX),
    # Nothing was tuned on these three.
    "ppo-mountaincar": (PPO_16_ENVS | {"env": "MountainCarContinuous-v0"}, SB3_AND_SBX),
    "ppo-ant": (PPO_16_ENVS | {"env": "Ant-v5", "steps": 12_288}, SB3_AND_SBX),
    "ppo-400x300": (PPO_16_ENVS | CHEETAH | {"hidden": [400, 300], "steps": 16_384}, SB3_AND_SBX),
}


def format_range(values):
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def compare_workload(name, repeats, clock):
    workload, peers = WORKLOADS[name]
    workload = workload | {"policy": POLICY_PATH_TEMPLATE.format(workload["env"]), "clock": clock}
    core = max(os.sched_getaffinity(0))
    riskzoo_runs = []
    runs_by_peer = {peer: [] for peer in peers}
    for _ in range(repeats):
        riskzoo_runs.append(run_contender("riskzoo.py", workload, core))
        for peer, (script, overrides) in peers.items():
            runs_by_peer[peer].append(run_contender(script, workload | overrides, core))
    stepping_ratios = [run["stepping"] / run["rate"] for run in riskzoo_runs if "stepping" in run]
    cells = [
        name,
        f"{median(run['rate'] for run in riskzoo_runs):,.0f}",
        format_range(stepping_ratios) if stepping_ratios else "",
    ]
    cells.append(f"{median(run[clock] for run in riskzoo_runs):.1f}")
    for peer, runs in runs_by_peer.items() or [("", [])]:
        ratios = [
            riskzoo_run["rate"] / run["rate"]
            for riskzoo_run, run in zip(riskzoo_runs, runs, strict=False)
        ]
        rate, process_seconds = (
            median([run[key] for run in runs] or [0]) for key in ("rate", clock)
        )
        peer_cells = (
            [peer, f"{rate:,.0f}", format_range(ratios), f"{process_seconds:.1f}"]
            if runs
            else [""] * 4
        )
        print("|", " | ".join(cells + peer_cells), "|", flush=True)
        cells = [""] * 4


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join(WORKLOADS)}")
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--clock", choices=("wall", "cpu"), default="wall", help="cpu suits a shared machine"
    )
    arguments = parser.parse_args()
    print("| Work | Ours, a second | Time over the task's stepping | Process, s ", end="")
    print("| Peer | A second | Ratio | Process, s |")
    print("|---" * 8 + "|")
    for workload_name in arguments.names:
        compare_workload(workload_name, arguments.repeats, arguments.clock)

"""Wall time of whole commands: python benchmarks/waits.py [short-run|commands|study]

`commands` needs a checkout in which make repro has run.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from runner import install_peers

ROOT = Path(__file__).resolve().parents[1]
BIN_DIRECTORY = Path(sys.executable).parent
ACT_SCRIPT = "import zoo; zoo.load_policy('models/mujoco/Hopper-v5/ppo/seed-40').act([0.0] * 11)"
SERVE_SCRIPT = "import mlflow, numpy; mlflow.pyfunc.load_model('models:/ppo-hopper-v5@champion')"
COMMANDS = {
    "zoo --help": ["zoo", "--help"],
    "dvc repro, with nothing to do": ["dvc", "repro"],
    "zoo register, with nothing to do": ["zoo", "register"],
    "Load a policy and act once": ["python", "-c", ACT_SCRIPT],
    "The same through the registry": [
        "python",
        "-c",
        f"{SERVE_SCRIPT}.predict(numpy.zeros((1, 11)))",
    ],
    "zoo solve zoo/FourRooms-v0": ["zoo", "solve", "zoo/FourRooms-v0"],
}
STUDY = "tasks: [HalfCheetah-v5]\nseeds: 8\nsettings: {steps: 400_000}\nrows: {ppo: {agent: ppo}}"
TRAIN_SCRIPT = "import zoo; zoo.train('ppo', 'CartPole-v1', steps=4096, out='out')"
BASELINES_SCRIPT = """\
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
PPO("MlpPolicy", {}, seed=0).learn(4096).save("out")"""
MATCHED_SETTINGS = "make_vec_env('CartPole-v1', {num_envs}), n_steps={rollout_steps}, "
MATCHED_SETTINGS += "batch_size={batch_size}, n_epochs={epochs}"


def time_command(command, cwd=ROOT, core_count=None):
    variables = {
        "PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    # An installed package has cached bytecode, as the peer library does.
    variables["PYTHONDONTWRITEBYTECODE"] = ""
    cores = sorted(os.sched_getaffinity(0))[:core_count]
    start_time = time.perf_counter()
    subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | variables,
        check=True,
        capture_output=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    return time.perf_counter() - start_time


def time_in_new_directory(command, core_count):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "study.yaml").write_text(STUDY)
        return time_command(command, directory, core_count)


def print_row(name, times):
    print(f"| {name} | {median(times):.2f} s ({min(times):.2f} to {max(times):.2f}) |", flush=True)


def time_short_run():
    """Time each command in turn on one core, five times after a round that warms the caches."""
    from zoo.training.resolve import resolve_run

    spec = resolve_run("ppo", "CartPole-v1")
    matched_settings = MATCHED_SETTINGS.format(**dict(spec.data), **dict(spec.agent))
    command = "zoo train ppo CartPole-v1 steps=4096"
    peer = [install_peers(), "-c"]
    scripts = {
        command: [*command.split(), "--out", "out"],
        "The same with zoo.train": ["python", "-c", TRAIN_SCRIPT],
        "Stable-Baselines3, with our settings": [*peer, BASELINES_SCRIPT.format(matched_settings)],
        "Stable-Baselines3, with its defaults": [*peer, BASELINES_SCRIPT.format("'CartPole-v1'")],
    }
    rounds = [[time_in_new_directory(argv, 1) for argv in scripts.values()] for _ in range(6)]
    for name, *times in zip(scripts, *rounds[1:], strict=True):
        print_row(name, times)


def time_commands():
    for name, argv in COMMANDS.items():
        print_row(name, [time_command(argv) for _ in range(3)])


def time_study():
    argv = "zoo study study.yaml protocol.episodes=10 validation_episodes=2 --out out"
    one_core_seconds, two_core_seconds = (
        time_in_new_directory(argv.split(), core_count) for core_count in (1, 2)
    )
    print(
        f"| A study on 2 cores | {two_core_seconds:.0f} s, "
        f"against {one_core_seconds:.0f} s on one: {one_core_seconds / two_core_seconds:.2f}x |"
    )


if __name__ == "__main__":
    benchmarks = {"short-run": time_short_run, "commands": time_commands, "study": time_study}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()

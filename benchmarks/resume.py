"""Kill training at ten random times, and compare the weights with an uninterrupted run's.

python benchmarks/resume.py [RANKS ...]
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KILL_COUNT = 10
CHECKPOINT_INTERVAL = 1024
RUNS = {
    "ppo-vpac Hopper-v5": "steps=40960 data.num_envs=4 data.rollout_steps=64 agent.batch_size=256",
    "iqn CartPole-v1": "steps=40960 data.buffer_size=8000 data.steps_per_update=16",
}


def get_checkpoint_step(output_directory):
    """Return the step count of the newest checkpoint, or 0 if there is none."""
    return max(
        (int(path.name.split(".")[0]) for path in output_directory.glob(".unfinished/*.pt")),
        default=0,
    )


def check_resumption(run_name, rank_count, directory):
    overrides = f"{RUNS[run_name]} trainer.devices={rank_count}"
    overrides += f" checkpoint.every_steps={CHECKPOINT_INTERVAL}"
    command = [sys.executable, "-m", "zoo", "train", *run_name.split(), *overrides.split(), "--out"]
    process_options = {"cwd": directory, "stderr": subprocess.DEVNULL}
    subprocess.run([*command, "whole"], check=True, **process_options)
    output_directory = directory / "killed"
    kill_steps = []
    for _ in range(KILL_COUNT):
        previous_step = get_checkpoint_step(output_directory)
        process = subprocess.Popen(
            [*command, output_directory], start_new_session=True, **process_options
        )
        while get_checkpoint_step(output_directory) == previous_step:
            assert process.poll() is None, "the run ended before it was killed"
            time.sleep(0.002)
        assert get_checkpoint_step(output_directory) == previous_step + CHECKPOINT_INTERVAL, (
            "the rerun did not start at the last checkpoint"
        )
        time.sleep(random.uniform(0, 0.15))
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        kill_steps.append(get_checkpoint_step(output_directory))
    subprocess.run([*command, output_directory], check=True, **process_options)
    expected_weights, resumed_weights = (
        (directory / name / "weights.safetensors").read_bytes()
        for name in ("whole", output_directory)
    )
    print(
        f"{run_name}, {rank_count} rank(s), killed after {kill_steps}: "
        f"identical = {expected_weights == resumed_weights}",
        flush=True,
    )
    return expected_weights == resumed_weights


if __name__ == "__main__":
    random.seed(0)
    results = []
    for rank_count in map(int, sys.argv[1:] or (1, 2)):
        for name in RUNS:
            with tempfile.TemporaryDirectory() as temporary_directory:
                results.append(check_resumption(name, rank_count, Path(temporary_directory)))
    sys.exit(not all(results))

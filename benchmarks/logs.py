"""Time and memory to read a large dataset: python benchmarks/logs.py [--rows N]

Each file is read in a new process. Its memory is the peak of that process while it reads, less
what it held before, over the size of the dataset's arrays. Linux only.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import zoo

# Observation size, episode length, whether ids are text and rows are shuffled, and file format.
CASES = [
    (2, 20, False, "parquet"),
    (2, 20, False, "csv"),
    (2, 20, True, "csv"),
    (2, 2, True, "parquet"),
    (16, 100, True, "parquet"),
]


def write_dataset(path, row_count, observation_size, episode_length, is_shuffled):
    rng = np.random.default_rng(0)
    episodes, steps = np.divmod(
        rng.permutation(row_count) if is_shuffled else np.arange(row_count), episode_length
    )
    columns = {"episode": pa.array(episodes).cast(pa.string()) if is_shuffled else episodes}
    columns |= {"step": steps, "terminated": steps == episode_length - 1}
    columns |= {
        f"obs_{index}": rng.random(row_count, np.float32).round(4)
        for index in range(observation_size)
    }
    columns |= {
        "action": rng.integers(3, size=row_count),
        "reward": rng.normal(size=row_count).round(4),
    }
    write_table = pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table
    write_table(pa.table(columns), path)


def read_memory_status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure_reading(small_path, path):
    zoo.Task(small_path).describe()  # so that importing is not counted
    initial_bytes = read_memory_status("VmRSS")
    start_time = time.process_time()
    task = zoo.Task(path)
    task.describe()
    array_bytes = sum(array.nbytes for array in task.log.steps.values())
    print(
        json.dumps(
            [
                time.process_time() - start_time,
                array_bytes,
                read_memory_status("VmHWM") - initial_bytes,
            ]
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--read", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.read:
        sys.exit(measure_reading(*arguments.read))
    print("| File | Observations | Episode's steps | Rows | CPU, s | Arrays, MB | Peak / arrays |")
    print("|---" * 7 + "|")
    for observation_size, episode_length, is_shuffled, file_format in CASES:
        with tempfile.TemporaryDirectory() as directory:
            small_path, large_path = (
                Path(directory, f"{name}.{file_format}") for name in ("small", "large")
            )
            write_dataset(small_path, 200, observation_size, episode_length, is_shuffled)
            write_dataset(large_path, arguments.rows, observation_size, episode_length, is_shuffled)
            command = [sys.executable, __file__, "--read", small_path, large_path]
            seconds, array_bytes, peak_bytes = json.loads(subprocess.check_output(command))
        order = "shuffled, text ids" if is_shuffled else "in order"
        cells = f"{seconds:.1f} | {array_bytes / 1e6:.0f} | {peak_bytes / array_bytes:.2f}"
        print(
            f"| {file_format} | {observation_size} | {episode_length} | {order} | {cells} |",
            flush=True,
        )

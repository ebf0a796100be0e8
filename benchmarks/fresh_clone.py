"""The time of make repro in a fresh clone of the last commit: python benchmarks/fresh_clone.py

The clone uses this Python's installed libraries, and starts with empty caches.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def keep_stale_policies(run_command):
    """Apply the changelog's upgrade step that keeps stale policies, in the clone only."""
    run_command("dvc", "repro", "fingerprint")
    stages = re.findall(
        r"^train-\S+", run_command("dvc", "stage", "list", "--name-only"), re.MULTILINE
    )
    run_command("dvc", "commit", "--force", *stages)
    run_command("git", "add", ".")
    run_command("git", "clean", "-dfXq")


def time_repro(clone_directory, keep_stale):
    env = os.environ | {
        "PYTHONPATH": str(clone_directory),
        "DVC_NO_ANALYTICS": "1",
        "PYTHONUNBUFFERED": "1",
    }
    env["PYTHONDONTWRITEBYTECODE"] = ""
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"

    def run_command(*command):
        return subprocess.check_output(command, cwd=clone_directory, env=env, text=True)

    subprocess.run(["git", "clone", "--quiet", ROOT, clone_directory], check=True)
    if keep_stale:
        keep_stale_policies(run_command)
    (clone_directory / ".venv").symlink_to(sys.prefix)
    env["XDG_CACHE_HOME"] = str(clone_directory.with_name("cache"))
    seconds_by_stage = Counter()
    stage = "start"
    start_time = stage_start_time = time.perf_counter()
    command = ["make", "--assume-old", ".venv/.core", "repro"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=clone_directory, env=env, **pipes) as process:
        lines = []
        for line in process.stdout:
            lines.append(line)
            if match := re.match(r"Running stage '([^@']+)|\.venv/bin/(zoo register)", line):
                now = time.perf_counter()
                seconds_by_stage[stage] += now - stage_start_time
                stage = match[1] or match[2]
                stage_start_time = now
    end_time = time.perf_counter()
    seconds_by_stage[stage] += end_time - stage_start_time
    if process.returncode:
        sys.exit("".join(lines[-30:]))
    print(*(line for line in lines if line.startswith("replayed")), sep="")
    for stage, seconds in seconds_by_stage.items():
        print(f"| {stage} | {seconds:.1f} s |")
    print(f"| make repro | {end_time - start_time:.0f} s |")
    changed_files = run_command("git", "diff", "--name-only").split()
    print(f"Changed in git: {', '.join(changed_files) or 'nothing'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep-stale", action="store_true", help="do not retrain stale policies")
    with tempfile.TemporaryDirectory() as directory:
        time_repro(Path(directory, "clone"), parser.parse_args().keep_stale)

"""Running one script of benchmarks/contenders, alone on one core.

The peer libraries are installed into a separate virtual environment on first use.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
PEER_DIRECTORY = BENCHMARK_DIRECTORY / ".peers"
SINGLE_THREAD_VARIABLES = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}

_install_lock = threading.Lock()


def install_peers(name="peers"):
    """Install the packages of NAME.txt if needed, and return the path of their interpreter."""
    directory = PEER_DIRECTORY if name == "peers" else PEER_DIRECTORY / name
    python = directory / "bin" / "python"
    marker_path = directory / "installed"
    with _install_lock:
        if not marker_path.exists():
            subprocess.run([sys.executable, "-m", "venv", directory], check=True)
            subprocess.run(
                [python, "-m", "pip", "install", "-qr", BENCHMARK_DIRECTORY / f"{name}.txt"],
                check=True,
            )
            marker_path.touch()
    return python


def run_contender(script, workload, core):
    """Return the script's last line of JSON, plus the `wall` and `cpu` seconds of its process."""
    is_riskzoo = script.endswith("riskzoo.py")
    python = sys.executable if is_riskzoo else install_peers(workload.get("environment", "peers"))
    os.sched_setaffinity(0, {core})  # the subprocess inherits this thread's affinity
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "output")
        error_path = Path(directory, "errors")
        with output_path.open("w") as stdout, error_path.open("w") as stderr:
            start_time = time.perf_counter()
            process = subprocess.Popen(
                [python, BENCHMARK_DIRECTORY / "contenders" / script, json.dumps(workload)],
                env=os.environ | SINGLE_THREAD_VARIABLES | {"JAX_PLATFORMS": "cpu"},
                cwd=directory,
                stdout=stdout,
                stderr=stderr,
            )
            _, status, usage = os.wait4(process.pid, 0)
            wall_seconds = time.perf_counter() - start_time
            process.returncode = status
        if status:
            sys.exit(error_path.read_text())
        times = {"wall": wall_seconds, "cpu": usage.ru_utime + usage.ru_stime}
        return json.loads(output_path.read_text().splitlines()[-1]) | times

"""Timing for every contender: read one workload as JSON, and print its steady-state rate."""

import json
import os
import sys
import time
from types import SimpleNamespace

workload = SimpleNamespace(**json.loads(sys.argv[1]))
read_clock = time.process_time if workload.clock == "cpu" else time.perf_counter
_progress_samples = []


def record_progress(completed):
    """Record the time at which `completed` units of work, including their updates, are done."""
    if completed >= workload.warmup:
        _progress_samples.append((completed, read_clock()))


def time_calls(function):
    for completed in range(workload.steps + 1):
        if completed in (workload.warmup, workload.steps):
            record_progress(completed)
        function()


def report_rate(**extra_metrics):
    """Print the rate and exit at once, so that no later work counts toward the process time."""
    first_count, start_time = _progress_samples[0]
    last_count, end_time = _progress_samples[-1]
    rate = (last_count - first_count) / (end_time - start_time)
    print(json.dumps({"rate": rate, **extra_metrics}), flush=True)
    os._exit(0)

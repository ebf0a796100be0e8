"""The stopping criterion that every contender of benchmarks/solve.py shares."""

import json
import os
import sys
import time
from statistics import fmean
from types import SimpleNamespace

WINDOW_EPISODES = 20

job = SimpleNamespace(**json.loads(sys.argv[1]))


def exit_if_finished(steps, returns, is_last=False):
    """Exit once the latest episodes reach the goal, or the time or step budget is spent."""
    mean = fmean(returns[-WINDOW_EPISODES:]) if len(returns) >= WINDOW_EPISODES else float("-inf")
    if mean >= job.goal or is_last or time.process_time() > job.cap:
        print(json.dumps({"steps": steps, "mean": mean, "reached": mean >= job.goal}), flush=True)
        os._exit(0)

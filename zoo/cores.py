"""The number of cores that a command or a call from Python may use."""

import os
import sys


def count_usable_cores() -> int:
    """Count the cores that the CPU affinity allows, up to OMP_NUM_THREADS."""
    core_count = os.process_cpu_count() or 1
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(core_count, max(int(requested), 1)) if requested.isdigit() else core_count


def count_default_cores() -> int:
    """Return 1 in a distributed rank or a multiprocessing worker, and else all usable cores."""
    from zoo.distributed import get_world_size  # deferred, because it imports NumPy

    multiprocessing = sys.modules.get("multiprocessing")
    is_worker = get_world_size() > 1 or (multiprocessing and multiprocessing.parent_process())
    return 1 if is_worker else count_usable_cores()

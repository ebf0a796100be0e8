"""Numba compilation with a cache that cannot go stale."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import cast

import numba
from numba.extending import register_jitable
from platformdirs import user_cache_path

# Every file whose functions can end up inside a kernel.
KERNEL_SOURCES = (
    "jit.py",
    "agents/linear/*.py",
    "envs/puddle_world.py",
    "networks/quantile_kernel.py",
    "policy/features.py",
)


@cache
def get_cache_directory(package: Path = Path(__file__).parent) -> Path:
    """Key the cache by a digest of all sources, since Numba misses edits in other files."""
    digest = hashlib.sha256()
    for pattern in KERNEL_SOURCES:
        for source in sorted(package.glob(pattern)):
            digest.update(source.read_bytes())
    return user_cache_path("riskzoo") / "numba" / digest.hexdigest()[:16]


def compile_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that Python calls."""
    original_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(get_cache_directory())
    try:
        # Kernels allocate nothing, so reference counts on their arrays would be pure overhead.
        decorator = numba.njit(forceinline=True, cache=True, error_model="numpy", _nrt=False)
        return cast(Function, decorator(function))
    finally:
        numba.config.CACHE_DIR = original_directory


def register_kernel_helper[Function: Callable[..., object]](function: Function) -> Function:
    """Let kernels call an undecorated Python function."""
    register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function)
    return function

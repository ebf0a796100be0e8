"""Risk-sensitive reinforcement learning. Importing the package registers its environments."""

import importlib
from typing import TYPE_CHECKING, Any

from zoo.envs import register_envs

if TYPE_CHECKING:
    from zoo import risk
    from zoo.evaluation.compare import compare
    from zoo.evaluation.evaluate import evaluate
    from zoo.evaluation.record import record
    from zoo.exact.solve import solve
    from zoo.simulation.task import Task
    from zoo.tracking.loading import load_policy
    from zoo.training.command import train

__all__ = ["Task", "compare", "evaluate", "load_policy", "record", "risk", "solve", "train"]

# Loaded on first use, because torch and Lightning take seconds to import.
_MODULE_BY_NAME = {
    "Task": "zoo.simulation.task",
    "compare": "zoo.evaluation.compare",
    "evaluate": "zoo.evaluation.evaluate",
    "load_policy": "zoo.tracking.loading",
    "record": "zoo.evaluation.record",
    "solve": "zoo.exact.solve",
    "train": "zoo.training.command",
}


def __getattr__(name: str) -> Any:
    if name == "risk":
        return importlib.import_module("zoo.risk")
    if name in _MODULE_BY_NAME:
        return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)
    raise AttributeError(f"module 'zoo' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


register_envs()

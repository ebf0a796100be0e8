"""The environment that a policy's manifest names, within the trust that it was loaded with."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium

from zoo.datasets import MINARI_PREFIX
from zoo.errors import InputError
from zoo.policy.base import Policy
from zoo.policy.trust import ENV_BASES, ImportGuard, Trust
from zoo.simulation.registry import PYTHON_OBJECT_PREFIXES, find_spec
from zoo.simulation.source import DataSource
from zoo.simulation.task import Task

WRAPPER_BASES = ("gymnasium:Wrapper", "gymnasium.vector:VectorWrapper")
ENV_OPTION_HINT = "give the environment with env= (--env)"


def build_origin_task(policy: Policy) -> DataSource:
    """Build the environment or the dataset that a policy was trained on.

    Args:
        policy: Its `trusted` decides which environments, wrappers and keywords are allowed.

    Returns:
        Its description. No environment is instantiated and no file is read.
    """
    return build_stored_task(policy.origin["task"], policy.trusted)


def build_stored_task(description: Mapping[str, Any], trusted: Trust) -> DataSource:
    """Build a task from the `Task.describe()` in a file, within the trust level `trusted`."""
    try:
        task = Task(**description)
    except (TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"the policy's origin.task is damaged: {error}") from error
    if trusted is True:
        return task

    def build_guard(role: str) -> ImportGuard:
        return ImportGuard(trusted, f"the policy names the {role}", ENV_OPTION_HINT)

    if task.is_dataset:
        # Minari takes a path as an id too, and makes the environment that the dataset names.
        if task.name.startswith(MINARI_PREFIX) and not re.fullmatch(
            rf"{MINARI_PREFIX}\w[\w/-]*", task.name
        ):
            raise build_guard("dataset").build_error(task.name, "which is not a Minari id")
        return task
    try:
        _check_environment(task.name, build_guard("environment"))
        build_guard("keyword value").check_arguments(task.keywords)
        for entry in task.describe()["wrappers"]:
            for wrapper, keywords in entry.items():
                build_guard("wrapper").check_reference(wrapper, WRAPPER_BASES)
                build_guard("keyword value").check_arguments(keywords)
    except gymnasium.error.Error as error:  # a malformed id, or a missing dependency
        raise InputError(f"cannot make {task.name}: {error}") from error
    return task


def _check_environment(name: str, guard: ImportGuard) -> None:
    """Check an environment name. A registered id is safe, as the registry sets its entry point."""
    module_name, _, env_id = name.rpartition(":")
    if not module_name or name.startswith(PYTHON_OBJECT_PREFIXES):
        return
    if not (module_name in sys.modules and env_id in gymnasium.registry):
        guard.check_module(module_name, name)
    spec = find_spec(name)
    if gymnasium.registry.get(spec.id) is not spec:
        guard.check_reference(name, ENV_BASES)

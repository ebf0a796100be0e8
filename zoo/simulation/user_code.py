"""Detects whether a user's code can run between the steps of an environment.

A forked worker has its own copy of every variable, so it would miss what such code changes.
"""

import sys
import threading
from collections.abc import Mapping

from zoo.risk.parsing import find_import_path
from zoo.simulation import code_analysis


def is_user_module(name: str | None) -> bool:
    """Return whether the module `name` is the script, or lies outside the installed packages."""
    file = getattr(sys.modules.get(name or ""), "__file__", None)
    is_library = (
        not file or file.startswith(code_analysis.INSTALL_PREFIXES) or str(name).startswith("zoo.")
    )
    return name == "__main__" or not is_library


def can_run_user_code(module: str, settings: Mapping[str, object]) -> bool:
    """Return whether a user's code can run while an agent or a policy steps an environment.

    Args:
        module: The module of the agent's or the policy's class.
        settings: Its settings as JSON, where a torso, a penalty or a measure is an import path.

    Returns:
        True for a user's class or plugin, and while another thread runs a user's code.
    """
    has_plugin = any(
        isinstance(value, str) and find_import_path(value) for value in settings.values()
    )
    return not module.startswith("zoo.") or has_plugin or _has_user_thread()


def _has_user_thread() -> bool:
    if threading.current_thread() is not threading.main_thread():
        return True
    return any(
        is_user_module(getattr(member, "__module__", None))
        for thread in threading.enumerate()
        for member in (thread, *vars(thread).values())  # includes its class and its target
    )

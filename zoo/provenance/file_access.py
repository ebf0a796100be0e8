"""Tracks the files that an environment and the user's code open, through Python's audit events.

The hook is installed for the life of the process, since a module reads its data when it is
imported, before any run begins. Files that C code opens raise no audit event.
"""

import importlib.util
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple

from zoo.provenance import digests

AUDIT_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "os.mkdir", "sqlite3.connect"})
SYSTEM_DIRECTORIES = (
    "/proc/",
    "/sys/",
    "/dev/",
    "/etc/",
    "/usr/share/",
    "/usr/lib/",
    f"{Path.home()}/.cache/",
)
PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"
SIMULATION_PACKAGE = "zoo.simulation"  # a read below it on the stack belongs to the environment


class Access(NamedTuple):
    mode: Literal["file", "listing", "written"]
    path: Path


# The accesses of each of the user's modules. A file that was read during the import has its digest
# at that time, because the module continues to use that content after the file changes.
by_module: dict[str, dict[Access, str | None]] = defaultdict(dict)
module_digests: dict[Path, str] = {}  # of each of the user's modules, at the time of its import
listeners: list[Callable[[Access], None]] = []
_state = threading.local()


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in AUDIT_EVENTS and not getattr(_state, "busy", False):
        _state.busy = True
        try:
            with suppress(TypeError, ValueError):  # the audited call handles a bad path
                _record_access(event, arguments, sys._getframe(1))
        finally:
            _state.busy = False


def _record_access(event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    filename = os.fsdecode(arguments[0] or ".")
    if not os.path.isabs(filename):  # noqa: PTH117
        with suppress(OSError):
            filename = os.path.abspath(filename)  # noqa: PTH100
    if digests.is_installed(filename) or filename.startswith((PACKAGE_PREFIX, *SYSTEM_DIRECTORIES)):
        return
    is_write = event == "os.mkdir" or (
        event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
    )
    if frame.f_code.co_filename.startswith("<frozen importlib"):
        if event != "open" or is_write:
            return
        if filename.endswith(".pyc"):
            filename = importlib.util.source_from_cache(filename)
        if digests.is_installed(filename) or filename.startswith(PACKAGE_PREFIX):
            return
        module_digests[Path(filename)] = digests.hash_file(Path(filename))
    elif "__pycache__" in filename:
        return
    is_listing = event in ("os.listdir", "os.scandir")
    access = Access("written" if is_write else "listing" if is_listing else "file", Path(filename))
    modules, is_importing = _find_callers(frame)
    for module in modules.keys() - {SIMULATION_PACKAGE}:
        if access.mode == "file" and is_importing:
            by_module[module][access] = digests.hash_file(access.path)
        elif access.mode != "written" or is_importing:  # a script may write its environment's data
            by_module[module].setdefault(access, None)
    for listener in listeners if modules else ():
        listener(access)


def _find_callers(frame: FrameType | None) -> tuple[dict[str, None], bool]:
    """Return the user's modules on the stack above riskzoo, and whether one is being imported."""
    modules: dict[str, None] = {}
    is_importing = False
    while frame:
        filename = frame.f_code.co_filename
        module = str(frame.f_globals.get("__name__"))
        is_top_level = frame.f_code.co_name == "<module>"
        if filename.startswith("<") and module != "__main__":  # frozen, or created by exec
            filename = str(frame.f_globals.get("__file__") or digests.LIBRARY_DIRECTORIES[0])
            is_top_level = False
        if filename.startswith(PACKAGE_PREFIX):
            # The MLflow store is not a source, and a dataset is hashed by its parsed content.
            if module.startswith(("zoo.tracking", "zoo.datasets")):
                return {}, False
            if module.startswith((SIMULATION_PACKAGE, "zoo.envs")):
                modules[SIMULATION_PACKAGE] = None
            break
        if digests.is_installed(filename):
            if is_top_level:  # a library that loads its own settings
                break
        else:
            modules[module] = None
            is_importing |= is_top_level and not module.endswith("main__")
        frame = frame.f_back
    return modules, is_importing


sys.addaudithook(_handle_audit_event)

"""Finds the state that an environment's instances share, which forked workers would duplicate."""

import functools
import inspect
import sys
import zlib
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from zoo.simulation import code_analysis
from zoo.simulation.introspection import MAX_CONTAINER_SIZE, list_user_classes
from zoo.simulation.user_code import is_user_module

if TYPE_CHECKING:
    from zoo.simulation.task import Task

MAX_VISITED_OBJECTS = 4000
CHECKSUM_CHUNK_BYTES = 2**24
CONTAINER_TYPES = (dict, list, tuple, set, deque)


class SharedState:
    """A snapshot of the variables, containers and arrays that the environment's code can reach."""

    def __init__(self, task: Task) -> None:
        objects, self._references = _search_shared_objects(task)
        self._checksums = [
            zlib.crc32(chunk.tobytes())
            for array in objects
            if type(array) is np.ndarray and array.flags.writeable
            for chunk in np.array_split(array.ravel("K"), array.nbytes // CHECKSUM_CHUNK_BYTES + 1)
        ]

    def matches(self, other: SharedState) -> bool:
        """Return whether both snapshots have the same objects, and arrays of equal content."""
        has_same_objects = list(map(id, self._references)) == list(map(id, other._references))
        return has_same_objects and self._checksums == other._checksums


def find_open_resource(task: Task) -> str | None:
    """Return the class name of a shared open file or connection, which two processes cannot use."""
    objects, _ = _search_shared_objects(task)
    for value in objects:
        is_open = hasattr(type(value), "close") and not getattr(value, "closed", False)
        if is_open and value not in (sys.stdout, sys.stderr):
            return type(value).__name__
    return None


def _search_shared_objects(task: Task) -> tuple[list[object], list[object]]:
    """Search the globals, class attributes, closures and keywords of `task`, breadth-first.

    Returns:
        The distinct objects that were visited, and every reference that they hold. The entries of
        a container above `MAX_CONTAINER_SIZE` are among the references, but are not visited.
    """
    queue = deque[object]([*list_user_classes(task.sample), task.env, task.keywords, task.wrappers])
    visited: dict[int, object] = {}
    references: list[object] = []
    while queue and len(visited) < MAX_VISITED_OBJECTS:
        parent = queue.popleft()
        if id(parent) not in visited:
            visited[id(parent)] = parent
            children = list(_iter_children(parent))
            references += children
            if len(children) <= MAX_CONTAINER_SIZE or not isinstance(parent, CONTAINER_TYPES):
                queue += children
    return list(visited.values()), references


def _iter_children(parent: object) -> Iterator[object]:
    """Yield the entries of a container, or what a user's function, class or object references."""
    if isinstance(parent, CONTAINER_TYPES):
        yield from parent.values() if isinstance(parent, dict) else parent
    elif isinstance(parent, functools.partial):
        yield from (parent.func, parent.args, parent.keywords)
    elif inspect.ismethod(parent):
        yield from (parent.__self__, parent.__func__)
    elif isinstance(parent, type):
        if is_user_module(parent.__module__):
            yield from (*vars(parent).values(), *code_analysis.list_functions(parent))
    elif inspect.isfunction(parent):
        if is_user_module(parent.__module__):
            yield from (parent.__defaults__, *code_analysis.iter_referenced_values(parent))
            for cell in parent.__closure__ or ():
                with suppress(ValueError):  # The cell may still be empty.
                    yield cell.cell_contents
    elif isinstance(parent, SimpleNamespace | Namespace) or is_user_module(type(parent).__module__):
        yield from (type(parent), getattr(parent, "__dict__", None))

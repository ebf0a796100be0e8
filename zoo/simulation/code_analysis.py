"""Static analysis of a user's functions, for rare branches that a few episodes can miss."""

import dis
import inspect
import sys
from collections.abc import Iterable, Iterator
from numbers import Number
from types import CodeType, FunctionType, ModuleType

import numpy as np

from zoo import plugins

INSTALL_PREFIXES = (sys.prefix, sys.base_prefix)
MUTATING_CALLS = {"fill", "put", "sort", "partition", "resize", "copyto", "at", "setattr"}


def get_import_path(target: object) -> str:
    """Return the import path of a function, a class or an object's class, ignoring any state."""
    return plugins.get_import_path(target if hasattr(target, "__qualname__") else type(target))


def iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code`, and of the functions and comprehensions nested in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iter_instructions(constant)


def iter_referenced_values(function: FunctionType) -> Iterator[object]:
    """Yield the globals that `function` uses, and module attributes such as `np.random.rand`."""
    value = None
    for instruction in iter_instructions(function.__code__):
        if instruction.opname.endswith("_GLOBAL"):
            value = function.__globals__.get(instruction.argval)
        elif instruction.opname.endswith("_ATTR") and isinstance(value, ModuleType):
            value = getattr(value, instruction.argval, None)
        elif instruction.opname != "COPY":  # `module.count += 1` copies the module first.
            value = None
        if value is not None:
            yield value


def list_functions(value: object) -> list[FunctionType]:
    """Return the methods and property getters of a class, or `[value]` for a function."""
    members = vars(value).values() if isinstance(value, type) else [value]
    candidates = (member.fget if isinstance(member, property) else member for member in members)
    return [candidate for candidate in candidates if inspect.isfunction(candidate)]


def find_reachable_functions(classes: Iterable[type]) -> list[FunctionType]:
    """Return the methods of `classes`, and the functions they reach outside installed packages."""
    functions = [function for cls in classes for function in list_functions(cls)]
    for function in functions:  # The list grows during the loop.
        for value in iter_referenced_values(function):
            functions += [
                callee
                for callee in list_functions(value)
                if callee not in functions
                and not callee.__code__.co_filename.startswith(INSTALL_PREFIXES)
            ]
    return functions


def has_constant(functions: Iterable[FunctionType], text: str) -> bool:
    """Return whether one of `functions` has `text` as a constant, a key or a keyword."""
    for function in functions:
        for constant in (*function.__code__.co_consts, *iter_referenced_values(function)):
            items = constant if isinstance(constant, tuple) else (constant,)
            if any(isinstance(item, str) and item == text for item in items):
                return True
    return False


def is_stateless(function: object, depth: int = 3) -> bool:
    """Return whether `function` provably stores nothing, and reads only numbers and arrays.

    It may call other stateless functions, up to `depth` levels deep.
    """
    if depth < 0 or not inspect.isfunction(function) or vars(function):
        return False
    if any(map(_has_side_effect, iter_instructions(function.__code__))):
        return False
    if not MUTATING_CALLS.isdisjoint(function.__code__.co_names) or has_constant([function], "out"):
        return False
    inputs = [
        *iter_referenced_values(function),
        *(cell.cell_contents for cell in function.__closure__ or ()),
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
    ]
    return all(_is_stateless_value(value) or is_stateless(value, depth - 1) for value in inputs)


def _has_side_effect(instruction: dis.Instruction) -> bool:
    opname = instruction.opname
    is_nonlocal_write = opname.startswith(("STORE_", "DELETE_")) and "FAST" not in opname
    is_in_place = opname == "BINARY_OP" and instruction.argrepr.endswith("=")
    return is_nonlocal_write or is_in_place or opname == "IMPORT_NAME"


def _is_stateless_value(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_stateless_value, value))
    if isinstance(value, Number | str | np.ndarray | np.generic | np.ufunc | None):
        return True
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return module in ("numpy", "math")

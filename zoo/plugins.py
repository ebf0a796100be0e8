"""Importing a user's classes and functions by import paths such as ``my_module:Name``."""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from zoo.errors import InputError, build_unknown_error


def import_module(name: str) -> ModuleType:
    """Import an installed module, or one in the working directory."""
    package = name.partition(".")[0]
    # On the search path, the working directory would also supply the libraries' optional imports.
    working_directory = Path.cwd()
    if str(working_directory) not in sys.path:
        parents = {path.parent for path in find_locations(package)}
        if working_directory in parents:
            sys.path.append(str(working_directory))
    if not package:
        raise InputError(f"cannot import '{name}': an import path starts with a module's name")
    try:
        return importlib.import_module(name)
    except (ImportError, ValueError) as error:
        raise InputError(f"cannot import '{name}': {error}") from error


def find_module_spec(name: str) -> ModuleSpec | None:
    """Locate the module that `import_module` would import, without running any code.

    Args:
        name: The module's dotted name.

    Returns:
        Its spec, or None if there is no such module, or if it is `__main__`.
    """
    parent, _, child_name = name.rpartition(".")
    if parent:
        package = find_module_spec(parent)
        locations = package.submodule_search_locations if package else None
        return PathFinder.find_spec(child_name, list(locations)) if locations else None
    if name in ("", "__main__"):
        return None
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    path_spec = PathFinder.find_spec(name, [*sys.path, str(Path.cwd())])
    return path_spec or importlib.util.find_spec(name)


def find_locations(package: str) -> list[Path]:
    """Locate a top-level module, without running any code.

    Args:
        package: A name without dots.

    Returns:
        The module's file, or the directories of a package. Empty if it has none.
    """
    spec = find_module_spec(package)
    if spec is None:
        return []
    files = [str(spec.origin)] if spec.has_location else []
    return [Path(location) for location in spec.submodule_search_locations or files]


def find_distributions(package: str) -> list[str]:
    """Return the names of the installed distributions that provide a top-level package."""
    return _scan_distributions(tuple(sys.path)).get(package, [])


@cache
def _scan_distributions(search_path: tuple[str, ...]) -> Mapping[str, list[str]]:
    """Scan all installed distributions, which takes a second. `search_path` is the cache key."""
    return metadata.packages_distributions()


def resolve_import_path(target: object) -> Any:
    """Import the object that `get_import_path` named. A non-string is returned unchanged."""
    if not isinstance(target, str):
        return target
    path, parenthesis, arguments = target.partition("(")
    module_name, _, name = path.partition(":")
    if not name:
        raise InputError(f"'{target}' is not an import path such as my_module:MyClass")
    if "<" in name or arguments.startswith("#"):
        raise InputError(f"{target} cannot be imported or reconstructed; pass the object itself")
    module = import_module(module_name)
    try:
        attribute = attrgetter(name)(module)
    except AttributeError:
        raise build_unknown_error(f"name in {module_name}:", name, dir(module)) from None
    return _call_factory(attribute, target, parenthesis + arguments) if parenthesis else attribute


def parse_arguments(target: str, arguments: str) -> tuple[list[object], dict[str, object]]:
    """Read the literal arguments of one call.

    Args:
        target: The whole import path, for the error message.
        arguments: Its end, as `(0.5, alpha=0.1)`.

    Returns:
        The positional arguments and the keyword arguments.
    """
    try:
        match ast.parse(f"build{arguments}", mode="eval").body:
            case ast.Call(ast.Name(), values, keywords) if all(keyword.arg for keyword in keywords):
                kwargs = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
                return list(map(ast.literal_eval, values)), kwargs
        raise ValueError("expected one call with literal arguments")
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"cannot build '{target:.200}': {error}") from error


def _call_factory(factory: Callable[..., object], target: str, arguments: str) -> object:
    values, keywords = parse_arguments(target, arguments)
    try:
        return factory(*values, **keywords)
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"cannot build '{target}': {error}") from error


def is_import_path(reference: str) -> bool:
    """Return whether `reference` has the form `my_module:name` and is not an existing path."""
    return bool(re.fullmatch(r"[\w.]+:\w+", reference)) and not Path(reference).exists()


def get_import_path(target: object) -> str:
    """Return the import path of a class or a function. That of an instance includes its arguments.

    An instance gives `my_module:Tail(alpha=0.1)` if these arguments build an equal object.
    Otherwise the parentheses contain a digest of its state, which identifies it but cannot be
    resolved.
    """
    if isinstance(target, str):
        return target
    if hasattr(target, "__qualname__"):
        return f"{target.__module__}:{target.__qualname__}"
    if isinstance(target, np.ufunc):
        return f"numpy:{target.__name__}"
    path = get_import_path(type(target))
    with suppress(AttributeError, TypeError, ValueError):
        names = inspect.signature(type(target)).parameters
        values = {name: getattr(target, name) for name in names}
        literals = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in values.items()
        }
        arguments = f"({', '.join(f'{name}={value!r}' for name, value in literals.items())})"
        if vars(_call_factory(type(target), path, arguments)) == vars(target):
            return path + arguments if names else path
    return f"{path}(#{hashlib.sha256(cloudpickle.dumps(target)).hexdigest()[:12]})"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a library that one of riskzoo's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"this needs {module}: in a clone of riskzoo, run pip install '.[{extra}]'"
        ) from None

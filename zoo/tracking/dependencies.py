"""Finds the modules and libraries that code depends on, from its import statements."""

import ast
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import zoo
from zoo.errors import InputError
from zoo.plugins import find_distributions, find_module_spec

# Acting never calls these, so an import inside a function that leads to one is left out.
TRAINING_LIBRARIES = {"dvc", "lightning", "mujoco", "numba", "torchmetrics"}


@dataclass
class Dependencies:
    sources: dict[str, bytes] = field(default_factory=dict)  # by their path in an archive
    libraries: set[str] = field(default_factory=set)  # by the name that imports them
    modules: set[str] = field(default_factory=set)

    def list_requirements(self) -> list[str]:
        """Return a requirement for each library, pinned to its installed version."""
        names = {name for library in self.libraries for name in _list_distributions(library)}
        return sorted(map(_format_pin, names))


def find_dependencies(modules: Iterable[str]) -> Dependencies:
    """Find everything that importing `modules` and calling their functions may import."""
    dependencies = Dependencies()
    deferred = _add_imports(modules, dependencies)
    while deferred:
        extra = Dependencies(modules=set(dependencies.modules))
        extra_deferred = _add_imports([deferred.pop()], extra)
        if not extra.libraries & TRAINING_LIBRARIES:
            dependencies.sources |= extra.sources
            dependencies.libraries |= extra.libraries
            dependencies.modules = extra.modules
            deferred += extra_deferred
    return dependencies


def _add_imports(modules: Iterable[str], dependencies: Dependencies) -> list[str]:
    """Add the top-level imports of `modules` recursively, and return those inside functions."""
    pending = list(modules)
    deferred: list[str] = []
    while pending:
        if (name := pending.pop()) in dependencies.modules:
            continue
        dependencies.modules.add(name)
        root = name.partition(".")[0]
        if root in sys.stdlib_module_names:
            continue
        if _is_published(root):
            dependencies.libraries.add(root)
            continue
        if name.startswith("zoo.") and name[4:] in zoo._MODULE_BY_NAME:
            pending.append(zoo._MODULE_BY_NAME[name[4:]])
        if "." in name:
            pending.append(name.rpartition(".")[0])
        if (spec := find_module_spec(name)) is None:  # an attribute, or an optional import
            continue
        is_package = spec.submodule_search_locations is not None
        path = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
        source = dependencies.sources[path] = _read_source(name, spec)
        package = name if is_package else name.rpartition(".")[0]
        for imported, in_function in _parse_imports(source, package):
            (deferred if in_function else pending).append(imported)
    return deferred


def _list_distributions(root: str) -> list[str]:
    """Return the installed distributions of a package, without a scan for those of riskzoo."""
    return [root] if root in _list_riskzoo_requirements() else find_distributions(root)


def _is_published(root: str) -> bool:
    """Return whether a package index has `root`. A package from a path or a VCS is bundled."""
    if root == "zoo" or (spec := find_module_spec(root)) is None:
        return False
    # An editable package lies elsewhere, as does a user's module that has a library's name.
    parents = {
        Path(location).parent for location in spec.submodule_search_locations or [spec.origin or ""]
    }
    return any(_get_published_location(name) in parents for name in _list_distributions(root))


@cache
def _get_published_location(name: str) -> Path | None:
    """Return the install directory of the distribution `name`, or None if no index has it."""
    distribution = metadata.distribution(name)
    # Conda's packages name the directory that they were built in.
    is_from_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    if (
        distribution.read_text("direct_url.json")
        and not is_from_conda
        and name not in _list_riskzoo_requirements()
    ):
        return None
    return Path(str(distribution.locate_file("")))


@cache
def _format_pin(name: str) -> str:
    """Return `name==version` without a local suffix such as +cpu, which an index does not have."""
    return f"{name}=={metadata.version(name).partition('+')[0]}"


@cache
def _list_riskzoo_requirements() -> set[str]:
    requirements = map(Requirement, metadata.requires("riskzoo") or ())
    return {requirement.name.lower() for requirement in requirements if not requirement.marker}


def _read_source(name: str, spec: importlib.machinery.ModuleSpec) -> bytes:
    if spec.origin is None:  # a directory without an __init__.py
        return b""
    if not spec.origin.endswith(".py"):
        raise InputError(
            f"a model cannot bundle the compiled module {name}; install it from an index"
        )
    return Path(spec.origin).read_bytes()


@cache
def _parse_imports(source: bytes, package: str) -> list[tuple[str, bool]]:
    """Return each imported name that may be a module, and whether a function imports it."""
    return list(_walk_imports(ast.parse(source), package, in_function=False))


def _walk_imports(node: ast.AST, package: str, in_function: bool) -> Iterator[tuple[str, bool]]:
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Import(names):
            yield from ((alias.name, in_function) for alias in names)
        case ast.ImportFrom(module, names, level) if package or not level:
            base = importlib.util.resolve_name("." * level + (module or ""), package)
            yield from ((f"{base}.{alias.name}", in_function) for alias in names)
        case ast.Attribute(ast.Name("zoo"), attribute):  # the package imports these on first use
            yield f"zoo.{attribute}", in_function
        case ast.Call(function, [ast.Constant(str(name)), *_]):
            if ast.unparse(function).endswith(("import_module", "__import__")):
                yield importlib.util.resolve_name(name, package or "_"), in_function
        case ast.If(test, _, else_body):
            if ast.unparse(test).endswith(("TYPE_CHECKING", "__name__ == '__main__'")):
                children = list(else_body)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            in_function = True
    for child in children:
        yield from _walk_imports(child, package, in_function)

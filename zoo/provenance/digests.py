"""Digests of files. The digest of Python code ignores comments, docstrings and formatting."""

import ast
import hashlib
import importlib.util
import json
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from zoo import files

MISSING = "missing"
MIN_CACHED_BYTES = 2**20
LIBRARY_DIRECTORIES = tuple(
    {f"{Path(sysconfig.get_path(key)).resolve()}/" for key in ("stdlib", "purelib", "platlib")}
    | {f"{sysconfig.get_path('stdlib')}/"}
)
IMPORT_PATH = re.compile(r"([^\W\d][\w.]*):(?=[^\W\d]|<)")  # the module of my_module:Name

IGNORED_FIELDS = ("ctx", "is_lazy")  # from Python 3.15 on, every import has the second


def is_installed(path: str) -> bool:
    """Return whether `path` belongs to the standard library or an installed package."""
    return (
        path.startswith(LIBRARY_DIRECTORIES) or "site-packages" in path or "dist-packages" in path
    )


def hash_value(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ParsedModule:
    digest: str
    imports: frozenset[str]  # at any depth; a relative import keeps its leading dots
    strings: frozenset[str]  # its short string constants, which may name files or modules


@lru_cache(1024)
def parse_module(code: bytes) -> ParsedModule:
    """Hash `code`, and list its imports and strings.

    The digest is equal on every Python version, because it omits the empty AST fields that new
    versions add.
    """
    tokens: list[str] = []
    imports: set[str] = set()
    strings: set[str] = set()
    try:
        stack: list[Any] = [ast.parse(code)]
    except SyntaxError, ValueError:
        return ParsedModule(hashlib.sha256(code).hexdigest()[:16], frozenset(), frozenset())
    while stack:
        node = stack.pop()
        node_type = type(node)
        if node_type is ast.Name:
            tokens.append(node.id)
        elif node_type is ast.Constant:
            tokens.append(ascii(node.value))
            if isinstance(node.value, str) and len(node.value) < 256:
                strings.add(node.value)
        elif node_type is list:
            items = [item for item in node if not _is_docstring(item)]
            tokens.append(f"[{len(items)}")
            stack += items
        elif isinstance(node, ast.AST):
            imports.update(_list_imports(node))
            tokens.append(f"({node_type.__name__}")
            for name in node._fields:
                if name not in IGNORED_FIELDS and (value := getattr(node, name)) not in (None, []):
                    tokens.append(name)
                    stack.append(value)
        else:
            tokens.append(ascii(node))
    return ParsedModule(hash_value(tokens), frozenset(imports), frozenset(strings))


def _is_docstring(node: object) -> bool:
    return type(node) is ast.Expr and type(node.value) is ast.Constant


def _list_imports(node: ast.AST) -> Iterator[str]:
    if type(node) is ast.Import:
        yield from (alias.name for alias in node.names)
    elif type(node) is ast.ImportFrom:
        base = "." * node.level + (f"{node.module}." if node.module else "")
        yield from (base + alias.name for alias in node.names)


def hash_file(path: Path) -> str:
    try:
        if path.suffix == ".py":
            return parse_module(path.read_bytes()).digest
        status = path.stat()
        state = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if not path.is_file():
            return MISSING
        # An edit within one clock tick leaves `state` unchanged, so only large files are cached.
        if status.st_size > MIN_CACHED_BYTES:
            return _hash_cached(path, state)
        return files.hash_content(path)
    except OSError:
        return MISSING


@lru_cache(4096)
def _hash_cached(path: Path, state: tuple[int, ...]) -> str:
    """`state` is the cache key that changes with the file's content."""
    return files.hash_content(path)


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def hash_listing(directory: Path) -> str:
    """Hash the names of the entries of `directory`."""
    if not directory.is_dir():
        return MISSING
    return hash_value(
        sorted(path.name for path in directory.iterdir() if not _is_ignored(path.name))
    )


def hash_tree(path: Path) -> str:
    """Hash a file, or a directory with all of its content."""
    if not path.is_dir():
        return hash_file(path)
    return hash_value(
        {child.name: hash_tree(child) for child in path.iterdir() if not _is_ignored(child.name)}
    )


def locate_module(module: str) -> Path | None:
    """Return the file that importing `module` would run, without running it."""
    if file := getattr(sys.modules.get(module), "__dict__", {}).get("__file__"):
        return Path(file) if Path(file).is_file() else None
    package, *submodules = module.split(".")
    bases = [Path(entry, package) for entry in (*sys.path, str(Path.cwd()))]
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(package):
            if not submodules and spec.has_location:
                return Path(str(spec.origin))
            bases = [*map(Path, spec.submodule_search_locations or ()), *bases]
    stems = (base.joinpath(*submodules) for base in bases)
    candidates = (path for stem in stems for path in (stem / "__init__.py", Path(f"{stem}.py")))
    return next((path.absolute() for path in candidates if path.is_file()), None)

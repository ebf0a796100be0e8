"""Makes the code of a model importable, unless the process has other code under the same names.

This file is also the start of each model's script, so it must not import `zoo`.
"""

import importlib.util
import sys
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from packaging.version import Version

ZOO_ARCHIVE = "artifacts/code.zip"  # in a model of release 0.3.0, it has the user's modules too
USER_CODE_DIRECTORY = "code"  # MLflow's copy of `code_paths`


def prepare_imports(model_directory: Path, riskzoo_version: str) -> None:
    """Add a model's code to `sys.path` where the process does not have that code already.

    Args:
        model_directory: The directory with the model's `MLmodel`.
        riskzoo_version: The release that saved the model. If that or a later one is installed, it
            replaces the model's subset of `zoo`, which would otherwise shadow it.
    """
    user_directory = (model_directory / USER_CODE_DIRECTORY).resolve()
    if Path(sys.path[0]).resolve() == user_directory:
        del sys.path[0]  # MLflow adds it without checking for conflicts
    locations = [user_directory]
    if not _is_riskzoo_installed(riskzoo_version):
        locations.append((model_directory / ZOO_ARCHIVE).resolve())
    for location in locations:
        if not reserve_modules(read_sources(location)):
            sys.path.insert(0, str(location))


def _is_riskzoo_installed(min_version: str) -> bool:
    try:
        return Version(metadata.version("riskzoo")) >= Version(min_version)
    except metadata.PackageNotFoundError:
        return False


def read_sources(location: Path) -> dict[str, bytes]:
    """Return the modules in a zip archive or a directory, if it exists, by their relative paths."""
    if location.is_file():
        with zipfile.ZipFile(location) as archive:
            return {path: archive.read(path) for path in archive.namelist()}
    files = sorted(location.rglob("*.py"))
    return {file.relative_to(location).as_posix(): file.read_bytes() for file in files}


def reserve_modules(sources: Mapping[str, bytes]) -> bool:
    """Reserve the names of a model's modules for the rest of the process.

    Args:
        sources: The modules, by their relative paths.

    Returns:
        Whether the process can import identical modules without a new entry in `sys.path`.

    Raises:
        ImportError: If one differs from an imported module, or from that of an earlier model.
    """
    # Every model runs its own copy of this file, so their shared state is an attribute of `sys`.
    reserved = vars(sys).setdefault("riskzoo_model_sources", {})
    different_paths = list_different_modules(sources)
    for path, source in sources.items():
        is_imported = _get_top_level_name(path) in sys.modules
        if reserved.get(path, source) != source or (is_imported and path in different_paths):
            raise ImportError(
                f"this model's {path} differs from the code that this process has imported or "
                "loaded with another model; load the model in a new process, before that code"
            )
    reserved.update(sources)
    return not different_paths


def list_different_modules(sources: Mapping[str, bytes]) -> list[str]:
    """Return the paths in `sources` for which an import would find other content, or nothing."""
    importlib.invalidate_caches()
    return [path for path, source in sources.items() if _read_importable_source(path) != source]


def _get_top_level_name(path: str) -> str:
    return path.partition("/")[0].removesuffix(".py")


def _read_importable_source(path: str) -> bytes | None:
    """Read the module at the relative `path` from `sys.path` or the working directory."""
    name = _get_top_level_name(path)
    spec = importlib.util.find_spec(name) or PathFinder.find_spec(name, [str(Path.cwd())])
    if spec is None:
        return None
    directories = spec.submodule_search_locations or ()
    files = [Path(directory, path.partition("/")[2]) for directory in directories]
    for file in files or [Path(str(spec.origin))]:
        with suppress(OSError):
            if spec.loader and hasattr(spec.loader, "get_data"):  # also reads a zip archive
                return bytes(spec.loader.get_data(str(file)))
            return file.read_bytes()
        if file.name == "__init__.py" and file.parent.is_dir():  # a namespace package
            return b""
    return None

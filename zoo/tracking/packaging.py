"""Writes a policy as a standalone MLflow model, with its code and pinned requirements."""

import inspect
import io
import os
import shutil
import subprocess
import sys
import warnings
import zipfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from zoo import files
from zoo.errors import InputError
from zoo.policy import store
from zoo.policy.manifest import BUILT_IN_CLASSES
from zoo.tracking import model_code
from zoo.tracking.dependencies import Dependencies, find_dependencies
from zoo.tracking.store import import_mlflow

SCRIPT_END = """

prepare_imports(Path(__file__).parent, {riskzoo_version!r})

import mlflow
from zoo.tracking.pyfunc import PolicyModel

mlflow.models.set_model(PolicyModel(trusted=True))
"""
LOAD_PROGRAM = "from zoo.policy.store import load_policy; load_policy('policy', trusted=True)"
PARAM_TYPES = {bool: "boolean", int: "long", str: "string"}

_checked_code: set[tuple[object, ...]] = set()  # so that a study checks only one of its seeds


def save_model(policy_directory: Path, output_directory: Path) -> Path:
    """Write an MLflow model under `output_directory`, and return the model's directory.

    The model declares no input type, so it accepts any dtype. This function runs the code that the
    policy names, so the caller must have loaded or trained the policy first.
    """
    mlflow = import_mlflow()
    from zoo.tracking.pyfunc import get_default_params

    output_directory = output_directory.resolve()
    policy_copy = output_directory / "artifacts" / "policy"
    policy_copy.mkdir(parents=True)
    for name in store.MANIFEST, store.WEIGHTS:
        shutil.copyfile(policy_directory / name, policy_copy / name)
    params = get_default_params(store.load_policy(policy_directory, trusted=True))
    param_specs = [
        mlflow.types.ParamSpec(name, PARAM_TYPES[type(default)], default)
        for name, default in params.items()
    ]
    requirements = _write_code(policy_directory, output_directory)
    code_paths = (output_directory / model_code.USER_CODE_DIRECTORY).glob("*")
    # MLflow runs the script while saving, when it must not find the code beside itself.
    script = output_directory / "script" / "policy_model.py"
    script_end = SCRIPT_END.format(riskzoo_version=store.get_library_versions()["riskzoo"])
    files.write_text(script, inspect.getsource(model_code) + script_end)
    # MLflow asks for type hints and an example, from which it would infer an input type.
    with warnings.catch_warnings(record=True):
        mlflow.pyfunc.save_model(
            str(output_directory / "model"),
            python_model=str(script),
            code_paths=list(map(str, code_paths)) or None,
            artifacts={
                "policy": str(policy_copy),
                "code": str(output_directory / model_code.ZOO_ARCHIVE),
            },
            signature=mlflow.models.ModelSignature(params=mlflow.types.ParamSchema(param_specs)),
            pip_requirements=requirements,
        )
    return output_directory / "model"


def _write_code(policy_directory: Path, output_directory: Path) -> list[str]:
    """Write the modules that the policy imports, and return the requirements of those."""
    class_paths = tuple(store.list_class_paths(policy_directory))
    user_classes = [path for path in class_paths if path not in BUILT_IN_CLASSES]
    find = _find_serving_dependencies if user_classes else _find_built_in_dependencies
    dependencies = find(class_paths)
    # With all built-in classes in each model, one process can serve any of them without riskzoo.
    sources = _find_built_in_dependencies(BUILT_IN_CLASSES).sources | dependencies.sources
    zoo_sources, user_sources = split_sources(sources)
    archive = output_directory / model_code.ZOO_ARCHIVE
    user_directory = output_directory / model_code.USER_CODE_DIRECTORY
    archive.write_bytes(_build_zip(frozenset(zoo_sources.items())))
    write_sources(user_sources, user_directory)
    code_key = class_paths, frozenset(user_sources.items())
    if user_classes and code_key not in _checked_code:
        if cause := _load_in_subprocess(archive.parent, [user_directory, archive]):
            raise InputError(
                f"the policy in {policy_directory} does not load from its code alone ({cause}); "
                f"keep {', '.join(user_classes)} in a module that reads no files and computes no "
                "module names"
            )
        _checked_code.add(code_key)
    return dependencies.list_requirements()


def _find_serving_dependencies(class_paths: tuple[str, ...]) -> Dependencies:
    modules = [path.partition(":")[0] for path in class_paths]
    return find_dependencies(["zoo.tracking.pyfunc", *modules])


# Unlike a user's modules, riskzoo's are not edited while a process runs.
_find_built_in_dependencies = cache(_find_serving_dependencies)


def split_sources(sources: Mapping[str, bytes]) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Split modules, which are keyed by their relative paths, into riskzoo's and the user's."""
    zoo_sources = {path: source for path, source in sources.items() if path.startswith("zoo/")}
    user_sources = {path: source for path, source in sources.items() if path not in zoo_sources}
    return zoo_sources, user_sources


def write_sources(sources: Mapping[str, bytes], output_directory: Path) -> None:
    """Write each module at its relative path under `output_directory`."""
    for path, source in sources.items():
        files.write_bytes(output_directory / path, source)


@cache
def _build_zip(sources: frozenset[tuple[str, bytes]]) -> bytes:
    """Build an archive without timestamps, so that equal `sources` give equal bytes."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path, source in sorted(sources):
            archive.writestr(zipfile.ZipInfo(path), source, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _load_in_subprocess(working_directory: Path, code_locations: list[Path]) -> str | None:
    """Load the policy as a server would, outside the project. Return the error, if there is one."""
    search_path = [*map(str, code_locations), os.environ.get("PYTHONPATH", "")]
    process = subprocess.run(
        [sys.executable, "-B", "-c", LOAD_PROGRAM],
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if process.returncode == 0:
        return None
    return process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"

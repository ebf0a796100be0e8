"""`zoo.load_policy`, which loads from a directory or from the registry."""

import atexit
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zoo import plugins
from zoo.errors import InputError, build_unknown_error
from zoo.policy import store
from zoo.policy.base import Policy, Risk
from zoo.policy.trust import ImportGuard, Trust
from zoo.tracking import model_code
from zoo.tracking.packaging import split_sources, write_sources
from zoo.tracking.store import (
    DATABASE,
    Store,
    find_project_directory,
    has_store,
    import_mlflow,
    open_store,
)

SCHEMES = ("models:/", "runs:/")


def load_policy(
    path: Path | str,
    *,
    risk: Risk = None,
    torso: object = None,
    seed: int | None = None,
    trusted: Trust = False,
) -> Policy:
    """Load a policy from a directory or from the model registry.

    Args:
        path: A policy directory, or a URI such as models:/NAME@champion.
        risk: The risk measure that a quantile policy acts on, in place of the trained one.
        torso: The custom torso that the policy was trained with, or its import path.
        seed: The training seed of the policy, if the directory has several policies.
        trusted: Whether to import the custom classes that the policy names. With True, those of a
            registered policy come from the modules that its model bundles, which must not differ
            from imported ones. With "project" they come from the project, whose modules must equal
            the bundled ones.

    Returns:
        The policy.
    """
    with open_policy_directory(path) as directory:
        if trusted and str(path).startswith(SCHEMES):
            sources = _read_user_sources(directory, {"risk": risk, "torso": torso})
            if trusted is True:
                _add_to_search_path(sources, str(path))
            elif different_paths := model_code.list_different_modules(sources):
                guard = ImportGuard("project", f"{path} carries the module")
                reason = "which your project lacks or has changed since"
                raise guard.build_error(different_paths[0], reason)
        return store.load_policy(directory, risk=risk, torso=torso, seed=seed, trusted=trusted)


def load_initial_policy(reference: Path | str, torso: object = None) -> Policy:
    """Load the policy that `init=` names, with the project's code, which training will run.

    Args:
        reference: A policy directory, or a URI.
        torso: The run's `agent.torso`. If the policy names the same one, it needs no trust.

    Returns:
        The policy.
    """
    with open_policy_directory(reference) as directory:
        stored_torso = store.get_custom_references(store.read_manifest(directory)).get("torso")
        is_same_torso = torso is not None and plugins.get_import_path(torso) == stored_torso
        return store.load_policy(
            directory, torso=torso if is_same_torso else None, trusted="project"
        )


def _read_user_sources(policy_directory: Path, overrides: dict[str, object]) -> dict[str, bytes]:
    """Read the user's modules in a downloaded model, unless `overrides` replace all its classes."""
    roles = store.get_custom_references(store.read_manifest(policy_directory))
    if all(overrides.get(role) is not None for role in roles):
        return {}
    model_directory = policy_directory.parents[1]
    _, sources = split_sources(model_code.read_sources(model_directory / model_code.ZOO_ARCHIVE))
    return sources | model_code.read_sources(model_directory / model_code.USER_CODE_DIRECTORY)


def _add_to_search_path(sources: dict[str, bytes], uri: str) -> None:
    """Make a model's modules importable until the process exits, as acting may import more."""
    try:
        is_importable = model_code.reserve_modules(sources)
    except ImportError as error:
        raise InputError(f"cannot load {uri}: {error}") from error
    if not is_importable:
        directory = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        write_sources(sources, Path(directory))
        sys.path.insert(0, directory)


@contextmanager
def open_policy_directory(reference: Path | str) -> Iterator[Path]:
    """Yield `reference` if it is a path, or a temporary copy of the policy if it is a URI."""
    if not str(reference).startswith(SCHEMES):
        yield Path(reference)
        return
    if not has_store():
        raise InputError(
            f"there is no registry for {reference}: {find_project_directory()} has no "
            f"{DATABASE}, and MLFLOW_TRACKING_URI is not set; run zoo register in the project"
        )
    with open_store() as registry, download_policy(registry, str(reference)) as directory:
        yield directory


@contextmanager
def download_policy(registry: Store, uri: str) -> Iterator[Path]:
    """Yield a temporary copy of the policy directory of the model at `uri`."""
    mlflow = import_mlflow()
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            model = registry.download_model(uri, temporary_directory)
        except mlflow.MlflowException:
            name = re.split("[@/]", uri.removeprefix("models:/"))[0]
            model_names = [model.name for model in registry.list_models()]
            if uri.startswith("models:/") and name not in model_names:
                raise build_unknown_error("model", name, model_names) from None
            raise
        directory = Path(model, "artifacts", "policy")
        if not directory.is_dir():
            raise InputError(f"{uri} is not a model of a riskzoo policy")
        yield directory

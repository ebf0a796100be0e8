"""Uploads a model's files to a location that every user of the registry can read."""

import re
from itertools import count
from pathlib import Path

from zoo.errors import InputError
from zoo.tracking.store import ARTIFACT_ROOT_VARIABLE, Store, is_database, is_http, is_sqlite

MODELS_EXPERIMENT = "models"  # has the files that the training run's location cannot hold
TRAINING_RUN_TAG = "zoo.training_run"
# MLflow's default for a database: a directory of the machine that created the experiment.
DEFAULT_LOCATION = re.compile(r"(file:|/|[A-Za-z]:).*mlruns/[^/]+/\w+/artifacts")


def upload_model(store: Store, run_id: str, model_directory: Path) -> tuple[str, str]:
    """Upload a model as an artifact of its training run, or of a new run where necessary.

    Args:
        store: The tracking store and the registry.
        run_id: The training run.
        model_directory: The saved MLflow model.

    Returns:
        The `source` and the `run_id` of the model's version.

    Raises:
        InputError: If the registry is a shared database and no artifact location is configured.
    """
    is_server = is_http(store.registry_uri)
    if store.registry_uri != store.uri and (is_server or is_sqlite(store.registry_uri)):
        # A server accepts only sources in its own runs, and a SQLite file moves with its own.
        registry = Store.open(store.settings.with_single_store(store.registry_uri))
        source, new_run_id = _log_in_new_run(registry, None, run_id, model_directory)
        return source, new_run_id if is_server else run_id
    artifact_uri = store.client.get_run(run_id).info.artifact_uri
    is_shared_database = is_database(store.registry_uri) and not is_sqlite(store.registry_uri)
    if not (is_shared_database and DEFAULT_LOCATION.fullmatch(artifact_uri)):
        return _log_model(store, run_id, artifact_uri, model_directory), run_id
    if not store.settings.artifact_root:
        raise InputError(
            "the MLflow registry is a database, which stores no model files, and the run's "
            f"artifact location {artifact_uri} is local; set {ARTIFACT_ROOT_VARIABLE} to a "
            "location that all its users can read, such as s3://BUCKET/PATH or a shared directory"
        )
    source, _ = _log_in_new_run(store, store.settings.artifact_root, run_id, model_directory)
    return source, run_id


def _log_in_new_run(
    store: Store, artifact_root: str | None, training_run_id: str, model_directory: Path
) -> tuple[str, str]:
    experiment_id = store.ensure_project_experiment(MODELS_EXPERIMENT, artifact_root)
    run = store.client.create_run(experiment_id, tags={TRAINING_RUN_TAG: training_run_id}).info
    store.client.set_terminated(run.run_id)
    return _log_model(store, run.run_id, run.artifact_uri, model_directory), run.run_id


def _log_model(store: Store, run_id: str, artifact_uri: str, model_directory: Path) -> str:
    # An earlier version may be served from the same run, and keeps its files.
    used_paths = {artifact.path for artifact in store.client.list_artifacts(run_id)}
    paths = ("model" if number == 1 else f"model-{number}" for number in count(1))
    path = next(path for path in paths if path not in used_paths)
    store.client.log_artifacts(run_id, str(model_directory), path)
    return f"{artifact_uri}/{path}"

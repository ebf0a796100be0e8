"""The MLflow store: SQLite in the project's directory, unless MLflow's settings name another."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from zoo import files
from zoo.errors import InputError, ZooError
from zoo.tracking.escaping import escape_key

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment
    from mlflow.entities.model_registry import RegisteredModel

DATABASE = "mlflow.db"
ARTIFACT_DIRECTORY = "mlruns"  # beside a SQLite file
MAX_PAGE_SIZE = 1000  # the most that MLflow returns at once
TRACKING_VARIABLE = "MLFLOW_TRACKING_URI"
REGISTRY_VARIABLE = "MLFLOW_REGISTRY_URI"
ARTIFACT_ROOT_VARIABLE = "MLFLOW_DEFAULT_ARTIFACT_ROOT"
TIMEOUT_VARIABLE = "MLFLOW_HTTP_REQUEST_TIMEOUT"


def import_mlflow() -> Any:
    """Import MLflow with telemetry off and short timeouts."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # By default, MLflow retries a dead server for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault(TIMEOUT_VARIABLE, "10")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    return mlflow


def _find_ancestor_with(start: Path, entry_name: str) -> Path:
    return next(
        (directory for directory in (start, *start.parents) if (directory / entry_name).exists()),
        start,
    )


def find_project_directory() -> Path:
    """Return the nearest directory with a dvc.yaml, or else the working directory.

    In the temporary copy where DVC runs an experiment, the result is the corresponding directory of
    the real project.
    """
    directory = _find_ancestor_with(Path.cwd(), "dvc.yaml")
    if root := os.environ.get("DVC_ROOT"):
        project_root = Path(root).resolve()
        if directory.is_relative_to((project_root / ".dvc" / "tmp").resolve()):
            return project_root / directory.relative_to(_find_ancestor_with(directory, ".dvc"))
    return directory


def has_store() -> bool:
    """Return whether a store exists, without opening it, which would create it."""
    is_configured = any(map(os.environ.get, (TRACKING_VARIABLE, REGISTRY_VARIABLE)))
    return is_configured or (find_project_directory() / DATABASE).exists()


def build_project_prefix(project: str) -> str:
    """Return the prefix for `project`, without characters that names, URIs or queries reject."""
    return re.sub(r"""[/\\:@?#%;'"`\x00-\x1f]|^[.\s]""", "-", project) + "."


def iterate_pages(search: Callable[..., Any], *arguments: object) -> Iterator[Any]:
    """Yield the results of every page of one of the client's `search` methods."""
    token = None
    while True:
        page = search(*arguments, max_results=MAX_PAGE_SIZE, page_token=token)
        yield from page
        if not (token := page.token):
            return


def is_database(uri: str) -> bool:
    """Whether MLflow's client connects to `uri` through SQLAlchemy, with no server between."""
    return bool(re.match(r"(sqlite|postgresql|mysql|mssql)[+:]", uri))


def is_http(uri: str) -> bool:
    """Whether `uri` is an MLflow server."""
    return uri.startswith(("http:", "https:"))


def is_sqlite(uri: str) -> bool:
    """Whether `uri` is a SQLite file, which is taken to belong to one project."""
    return bool(re.match(r"sqlite[+:]", uri))


def _format_sqlite_uri(database: Path) -> str:
    """Return the URI of `database`, in which SQLAlchemy quotes any `?` or `%`."""
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(database)).render_as_string()


def _parse_sqlite_path(uri: str) -> Path:
    from sqlalchemy import make_url

    return Path(make_url(uri).database or "").resolve()


def _migrate_sqlite(database: Path) -> None:
    """Create an empty store. MLflow's migrations take two seconds, so their result is cached."""
    mlflow = import_mlflow()
    from mlflow.db import commands

    uri = _format_sqlite_uri(database)
    schema_file = user_cache_path("riskzoo") / f"schema-mlflow-{mlflow.__version__}.db"
    try:
        shutil.copyfile(schema_file, database)
    except OSError:
        commands.main(["upgrade", uri], standalone_mode=False)  # `mlflow db upgrade URI`
        with suppress(OSError):
            files.write_bytes(schema_file, database.read_bytes())
    mlflow.MlflowClient(uri)  # adds the default experiment, whose location is in this project


def _prepare_store(uri: str) -> str:
    """Create a SQLite store or check another database's connection. Returns the absolute URI."""
    from zoo.tracking.sqlite_file import prepare_database

    if not is_database(uri):
        return uri
    from sqlalchemy import NullPool, create_engine, exc, make_url

    try:
        if is_sqlite(uri):
            database = _parse_sqlite_path(uri)
            prepare_database(database, database.parent / ARTIFACT_DIRECTORY, _migrate_sqlite)
            return make_url(uri).set(database=str(database)).render_as_string()
        # MLflow itself would retry a failed connection for 100 seconds.
        os.environ.setdefault("PGCONNECT_TIMEOUT", os.environ[TIMEOUT_VARIABLE])
        create_engine(uri, poolclass=NullPool).connect().close()
    except ImportError as error:
        raise InputError(
            f"the MLflow store {uri.partition(':')[0]}:// needs a database driver ({error}); "
            "install it, or name an installed one in the URI, as in postgresql+psycopg2://"
        ) from error
    except exc.SQLAlchemyError as error:
        cause = " ".join(str(getattr(error, "orig", error)).split())
        raise ZooError(f"cannot connect to the MLflow database: {cause}") from error
    return uri


@dataclass(frozen=True)
class StoreSettings:
    """MLflow's settings at one moment, so that another thread can use them later."""

    tracking_uri: str
    registry_uri: str
    artifact_root: str | None
    experiment_id: str | None
    experiment_name: str | None
    parent_run_id: str | None
    project_prefix: str  # of names, in a store that other projects share

    @classmethod
    def read(cls) -> StoreSettings:
        """Read the environment, which MLflow's `set_*` functions write, and the active run.

        Returns:
            The settings of the calling thread.
        """
        active_run = import_mlflow().active_run()
        parent_run_id = active_run.info.run_id if active_run else os.environ.get("MLFLOW_RUN_ID")
        experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID")
        project = find_project_directory()
        default_uri = os.environ.get(TRACKING_VARIABLE) or _format_sqlite_uri(project / DATABASE)
        tracking_uri = default_uri
        if not os.environ.get(TRACKING_VARIABLE) and (parent_run_id or experiment_id):
            # These ids are from MLflow's own default store, which is in the working directory.
            database = Path(DATABASE).resolve()
            tracking_uri = _format_sqlite_uri(database) if database.exists() else default_uri
        return cls(
            tracking_uri=tracking_uri,
            registry_uri=os.environ.get(REGISTRY_VARIABLE) or default_uri,
            artifact_root=os.environ.get(ARTIFACT_ROOT_VARIABLE),
            experiment_id=experiment_id,
            experiment_name=os.environ.get("MLFLOW_EXPERIMENT_NAME"),
            parent_run_id=parent_run_id,
            project_prefix=build_project_prefix(os.environ.get("ZOO_PROJECT") or project.name),
        )

    def with_single_store(self, uri: str) -> StoreSettings:
        """Copy the settings, with `uri` as both the tracking store and the registry."""
        return replace(self, tracking_uri=uri, registry_uri=uri)


@dataclass(frozen=True)
class Store:
    """An `MlflowClient`, and the project's names in its tracking store and its registry."""

    client: MlflowClient
    uri: str  # of the tracking store
    registry_uri: str
    settings: StoreSettings

    @classmethod
    def open(cls, settings: StoreSettings | None = None) -> Store:
        """Connect to the stores, and create those that are missing SQLite files.

        Args:
            settings: By default the current ones.

        Returns:
            The store.
        """
        settings = settings or StoreSettings.read()
        uri = registry_uri = _prepare_store(settings.tracking_uri)
        if settings.registry_uri != settings.tracking_uri:
            registry_uri = _prepare_store(settings.registry_uri)
        return cls(import_mlflow().MlflowClient(uri, registry_uri), uri, registry_uri, settings)

    @property
    def shared(self) -> bool:
        """Whether other projects may use the registry."""
        return not is_sqlite(self.registry_uri)

    @property
    def prefix(self) -> str:
        """The prefix of the project's model names."""
        return self.settings.project_prefix if self.shared else ""

    @property
    def _experiment_prefix(self) -> str:
        return "" if is_sqlite(self.uri) else self.settings.project_prefix

    @property
    def _usage_tag(self) -> str:
        """Marks the experiments of the user's choice that have runs of this project."""
        return escape_key(f"zoo.{self._experiment_prefix}runs")

    def ensure_project_experiment(self, name: str, artifact_root: str | None = None) -> str:
        """Get, restore or create one of the project's own experiments.

        Args:
            name: Without the project's prefix.
            artifact_root: The parent of a new experiment's location. By default the store's.

        Returns:
            The experiment's id.
        """
        experiment = self._ensure_experiment(self._experiment_prefix + name, artifact_root)
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def _ensure_experiment(self, name: str, artifact_root: str | None = None) -> Experiment:
        if experiment := self.client.get_experiment_by_name(name):
            return experiment
        if not artifact_root and is_sqlite(self.uri):
            artifact_root = (_parse_sqlite_path(self.uri).parent / ARTIFACT_DIRECTORY).as_uri()
        elif not artifact_root and is_database(self.uri):
            artifact_root = self.settings.artifact_root
        subdirectory = re.sub(r"[^\w.-]|^\.", "-", name, flags=re.ASCII)[:100]
        location = f"{artifact_root.rstrip('/')}/{subdirectory}" if artifact_root else None
        try:
            self.client.create_experiment(name, location)
        except import_mlflow().MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # created by another process
                raise
        return self.client.get_experiment_by_name(name)

    def select_experiment(self, default_name: str) -> str:
        """Choose the experiment of a new run.

        Args:
            default_name: The project's experiment, for when MLflow's settings select none.

        Returns:
            The id of the configured experiment, else of the parent run's, else of the default.
        """
        if self.settings.experiment_id:
            experiment_id = self.settings.experiment_id
        elif self.settings.experiment_name:
            experiment_id = self._ensure_experiment(self.settings.experiment_name).experiment_id
        elif self.settings.parent_run_id:
            experiment_id = self.client.get_run(self.settings.parent_run_id).info.experiment_id
        else:
            return self.ensure_project_experiment(default_name)
        self.client.set_experiment_tag(experiment_id, self._usage_tag, "true")
        return experiment_id

    def list_experiments(self, default_name: str) -> list[str]:
        """List the ids that `select_experiment(default_name)` has returned under any settings."""
        query = f"tags.`{self._usage_tag}` = 'true'"
        selected = iterate_pages(partial(self.client.search_experiments, filter_string=query))
        experiment_ids = [experiment.experiment_id for experiment in selected]
        if self.client.get_experiment_by_name(self._experiment_prefix + default_name):
            experiment_ids.append(self.ensure_project_experiment(default_name))
        return experiment_ids

    def download_model(self, uri: str, output_directory: str) -> Path:
        """Download a model's files.

        Args:
            uri: A `models:/` or `runs:/` URI.
            output_directory: An existing directory.

        Returns:
            The directory with the model's `MLmodel`.
        """
        # A registry server has the files of its own versions, whichever store tracks the runs.
        is_on_registry = uri.startswith("models:/") and is_http(self.registry_uri)
        tracking_uri = self.registry_uri if is_on_registry else self.uri
        # MLflow resolves `models:/` from the environment, whatever URIs it is given.
        uris = {TRACKING_VARIABLE: self.uri, REGISTRY_VARIABLE: self.registry_uri}
        unset_names = [name for name in uris if not os.environ.get(name)]
        os.environ.update({name: uris[name] for name in unset_names})
        try:
            path = import_mlflow().artifacts.download_artifacts(
                uri,
                dst_path=output_directory,
                tracking_uri=tracking_uri,
                registry_uri=self.registry_uri,
            )
        finally:
            for name in unset_names:
                os.environ.pop(name, None)
        return Path(path)

    def list_models(self) -> list[RegisteredModel]:
        """Return the registered models that have the project's prefix."""
        models = iterate_pages(self.client.search_registered_models)
        return [model for model in models if model.name.startswith(self.prefix)]


@contextmanager
def open_store() -> Iterator[Store]:
    """Yield the store, and convert MLflow's exceptions into `ZooError`."""
    try:
        yield Store.open()
    except import_mlflow().MlflowException as error:
        raise ZooError(f"MLflow: {error.message}") from error

"""The two operations on a SQLite store that MLflow's client lacks: atomic creation, relocation."""

import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from zoo import files
from zoo.errors import ZooError

LOCK_TIMEOUT_SECONDS = 30
# MLflow stores absolute paths in these columns, and its client cannot update them.
PATH_COLUMNS = {
    "experiments": ("artifact_location",),
    "runs": ("artifact_uri",),
    "logged_models": ("artifact_location",),
    "model_versions": ("source", "storage_location"),
}
MIGRATION_TABLES = ("alembic_version", "workspaces")  # have rows before the schema is complete


def prepare_database(database: Path, artifacts: Path, migrate: Callable[[Path], None]) -> None:
    """Create `database` if it has no data, and update its paths if `artifacts` has moved.

    Args:
        database: The absolute path of the SQLite file.
        artifacts: The artifact directory beside it.
        migrate: Creates MLflow's schema in a new SQLite file at the given path.
    """
    artifacts.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(artifacts / ".lock"):
            if not _has_data(database):
                # MLflow's migrations cannot continue after an interruption.
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
                    migrate(new_database := Path(directory, database.name))
                    files.write_bytes(database, new_database.read_bytes())
            _relocate_artifacts(database, artifacts)
    except sqlite3.DatabaseError as error:
        raise ZooError(f"cannot use the MLflow store {database}: {error}") from error


def _has_data(database: Path) -> bool:
    """Return whether any table has a row. A complete store has that of its default experiment."""
    if not database.exists():
        return False
    with closing(sqlite3.connect(database, timeout=LOCK_TIMEOUT_SECONDS)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type='table'").fetchall()
        return any(
            connection.execute(f"SELECT 1 FROM `{table}` LIMIT 1").fetchone()
            for (table,) in tables
            if table not in MIGRATION_TABLES
        )


def _relocate_artifacts(database: Path, directory: Path) -> None:
    """Replace the recorded artifact directory by `directory` in every stored path."""
    location_file = directory / f".location-{database.name}"
    # Releases up to 0.3.0 wrote one file for all the databases of a directory.
    existing_file = next(filter(Path.exists, (location_file, directory / ".location")), None)
    previous_directory = Path(existing_file.read_text("utf-8")) if existing_file else None
    if previous_directory == directory:
        return
    with closing(sqlite3.connect(database, timeout=LOCK_TIMEOUT_SECONDS)) as connection, connection:
        for old_prefix in (
            (previous_directory.as_uri(), str(previous_directory)) if previous_directory else ()
        ):
            for table, columns in PATH_COLUMNS.items():
                for column in columns:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                        f" WHERE instr({column}, :old) = 1",
                        {"old": f"{old_prefix}/", "new": f"{directory.as_uri()}/"},
                    )
    files.write_text(location_file, str(directory))

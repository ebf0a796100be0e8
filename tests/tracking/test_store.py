import os
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils import validation

import zoo
from zoo.errors import InputError, ZooError
from zoo.tracking import registry, store
from zoo.tracking.escaping import escape_key, escape_value
from zoo.tracking.runs import MARKER_TAG, Recorder, Run
from zoo.tracking.sqlite_file import prepare_database
from zoo.tracking.store import Store, _migrate_sqlite
from zoo.training.tracked import build_candidate

POLICY = Path(__file__).parent / "format_1/model/artifacts/policy"


@pytest.mark.parametrize("name", ["why?", "my%20project", "#1 Bob's; a:b@c"])
def test_the_store_is_inside_the_project_and_follows_it(name, monkeypatch):
    parent = Path.cwd()
    Path(name).mkdir()
    monkeypatch.chdir(name)
    registry.register_policies(Store.open(), "model", [build_candidate(POLICY)])
    assert zoo.load_policy("models:/model@champion").has_memory
    assert [path.name for path in parent.iterdir()] == [name]
    assert {path.name for path in Path().iterdir()} == {"mlflow.db", "mlruns"}
    if name == "why?":  # as releases 0.2.0 and 0.3.0 recorded the location
        Path("mlruns/.location-mlflow.db").rename("mlruns/.location")
    monkeypatch.chdir(shutil.move(parent / name, parent / f"{name} 100%25?"))
    assert zoo.load_policy("models:/model/1").has_memory
    assert len(list(parent.iterdir())) == 1


def test_a_model_loads_from_a_subdirectory_of_the_project(monkeypatch):
    Path("dvc.yaml").touch()
    Path("notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    registry.register_policies(Store.open(), "model", [build_candidate(POLICY)])
    assert zoo.load_policy("models:/model@champion").has_memory
    assert not list(Path().iterdir())
    assert not {store.TRACKING_VARIABLE, store.REGISTRY_VARIABLE} & set(os.environ)


def test_a_separate_sqlite_registry_is_used_and_moves(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "sqlite:///registry.db")
    mlflow_store = Store.open()
    registry.register_policies(mlflow_store, "model", [build_candidate(POLICY)])
    run_id = mlflow_store.client.get_model_version("model", 1).run_id
    assert mlflow_store.client.get_run(run_id).data.params
    monkeypatch.chdir(shutil.move(Path.cwd(), tmp_path / "moved"))
    assert zoo.load_policy("models:/model@champion").has_memory
    monkeypatch.delenv("MLFLOW_REGISTRY_URI")
    assert registry.describe_registered_models() == {}


@pytest.mark.parametrize(
    ("variable", "dialect", "driver"),
    [
        ("MLFLOW_TRACKING_URI", "postgresql", "psycopg2"),
        ("MLFLOW_TRACKING_URI", "mysql", "pymysql"),
        ("MLFLOW_REGISTRY_URI", "mssql", "pymssql"),
    ],
)
def test_a_missing_database_driver_is_named(variable, dialect, driver, monkeypatch):
    monkeypatch.setitem(sys.modules, driver, None)
    monkeypatch.setenv(variable, f"{dialect}+{driver}://me:secret@127.0.0.1/db")
    with pytest.raises(InputError, match=f"needs a database driver.*{driver}") as raised:
        registry.describe_registered_models()
    assert "secret" not in str(raised.value)


def test_a_shared_database_needs_an_artifact_location(tmp_path):
    """SQLite stands behind the client, and the URI says that other machines use the registry."""
    shared = replace(Store.open(), registry_uri="postgresql://127.0.0.1/db")
    with pytest.raises(InputError, match="set MLFLOW_DEFAULT_ARTIFACT_ROOT"):
        registry.register_policies(shared, "model", [build_candidate(POLICY)])
    assert not shared.client.search_registered_models()

    def register_source(name, **settings):
        configured = replace(shared, settings=replace(shared.settings, **settings))
        full_name, _ = registry.register_policies(configured, name, [build_candidate(POLICY)])
        return shared.client.get_model_version(full_name, 1).source

    bucket = tmp_path / "bucket"
    assert Path(register_source("first", artifact_root=str(bucket))).is_relative_to(bucket)
    (run,) = shared.client.search_runs([shared.ensure_project_experiment("runs")])
    shared.client.delete_run(run.info.run_id)
    experiment_id = shared.client.create_experiment("team", str(tmp_path / "team"))
    source = register_source("second", experiment_id=experiment_id)
    assert Path(source).is_relative_to(tmp_path / "team")


def test_an_incomplete_database_is_replaced():
    with closing(sqlite3.connect("mlflow.db")) as connection:
        connection.executescript(
            "CREATE TABLE experiments (id);"
            "CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('old')"
        )
    assert Store.open().ensure_project_experiment("first") == "1"


def test_the_cached_schema_has_no_path_of_another_project(monkeypatch):
    _migrate_sqlite(Path("first.db").resolve())
    Path("second").mkdir()
    monkeypatch.chdir("second")
    _migrate_sqlite(Path("mlflow.db").resolve())
    location = Store.open().client.get_experiment("0").artifact_location
    assert location.endswith("second/mlruns/0")


def test_an_interrupted_migration_leaves_no_database():
    def interrupt_migration(path):
        path.write_text("half a schema")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepare_database(Path("mlflow.db").resolve(), Path("mlruns").resolve(), interrupt_migration)
    assert not Path("mlflow.db").exists()


def test_an_existing_file_with_data_is_never_replaced():
    Path("mlflow.db").write_text("notes " * 100)
    with pytest.raises(ZooError, match="not a database"):
        Store.open()
    assert Path("mlflow.db").read_text() == "notes " * 100
    with closing(sqlite3.connect("mine.db")) as connection:
        connection.executescript("CREATE TABLE runs (id); INSERT INTO runs VALUES (7)")
        prepare_database(Path("mine.db").resolve(), Path("mlruns").resolve(), pytest.fail)
        assert connection.execute("SELECT * FROM runs").fetchall() == [(7,)]


@pytest.mark.parametrize("subdirectory", ["", "team/robot"])
def test_an_experiment_in_a_temporary_copy_uses_the_real_project(subdirectory, monkeypatch):
    project_root = Path.cwd()
    copy = project_root / ".dvc/tmp/exps/standalone/tmp1"
    for directory in copy / ".dvc", copy / subdirectory:
        directory.mkdir(parents=True, exist_ok=True)
    (copy / subdirectory / "dvc.yaml").touch()
    monkeypatch.chdir(copy / subdirectory)
    monkeypatch.setenv("DVC_ROOT", str(project_root))
    assert store.find_project_directory() == project_root / subdirectory
    monkeypatch.setenv("DVC_ROOT", str(project_root / "another"))
    assert store.find_project_directory() == copy / subdirectory


def test_any_project_gives_valid_model_names():
    local = Store.open()
    for project in "Bob's", "a:b", "x@y", 'why? "5%" #1', "..", "mon dépôt":
        name = store.build_project_prefix(project) + "model"
        assert registry.register_policies(local, name, [build_candidate(POLICY)]) == (name, 1)
        assert registry.register_policies(local, name, [build_candidate(POLICY)]) == (name, 0)
        assert zoo.load_policy(f"models:/{name}@champion").has_memory
    assert name == "mon dépôt.model"


def test_models_are_listed_past_the_first_page(monkeypatch):
    assert registry.describe_registered_models() is None
    with pytest.raises(ZooError, match="no registry"):
        zoo.load_policy("models:/m@champion")
    assert not list(Path().iterdir())
    client = Store.open().client
    with closing(sqlite3.connect("mlflow.db")) as connection, connection:
        names = [(f"m{number:04}",) for number in range(1003)]
        connection.executemany("INSERT INTO registered_models (name) VALUES (?)", names)
    assert len(client.search_registered_models(max_results=store.MAX_PAGE_SIZE)) == 1000
    assert len(registry.describe_registered_models()) == 1003
    with pytest.raises(ZooError, match="did you mean 'm1002'"):
        zoo.load_policy("models:/m1002x@champion")


def test_a_resumed_run_gets_each_missing_metric_once():
    mlflow_store = Store.open()
    curve = [
        {"steps": 0, "loss/policy": 3.0, "mean": float("nan")},
        {"steps": 20, "mean": 1.0, "kl (%)": 0.5, "kl [%]": 0.25},
        {"steps": 30, "loss/policy": 2.0, "mean": 2.0},
    ]
    first, second = (Run("runs", "run", {"seed": 0}, {MARKER_TAG: "one"}) for _ in range(2))
    first.sync(mlflow_store, [curve[0], {"steps": 20, "mean": 1.0}], None)
    second.attach(mlflow_store, MARKER_TAG)
    run = mlflow_store.client.get_run(second.sync(mlflow_store, curve, "FINISHED"))
    histories = {
        key: [
            (point.step, point.value)
            for point in mlflow_store.client.get_metric_history(first.run_id, key)
        ]
        for key in run.data.metrics
    }
    assert histories == {
        "loss/policy": [(0, 3), (30, 2)],
        "mean": [(20, 1), (30, 2)],
        escape_key("kl (%)"): [(20, 0.5)],
        escape_key("kl [%]"): [(20, 0.25)],
    }


EDGE_CASE_KEYS = ["", ".", "..", "..a", "/a", "a/", "a//b", "a/./b", "a/../b", "a\n", "\ud800"]
EDGE_CASE_KEYS += ["a(b", "a)b", "a_b", "x" * 250, "x" * 251, "x" * 252, "a/" * 200, "é €"]


@given(st.sets(st.text("ab./ (:\n\0é", max_size=6), max_size=30))
def test_escaped_keys_are_valid_and_distinct(keys):
    keys = keys | set(EDGE_CASE_KEYS)
    assert len({escape_key(key) for key in keys}) == len(keys)
    for key in keys:
        validation._validate_metric(escape_key(key), 0.0, 0, 0)
        assert escape_key(escape_key(key)) == escape_key(key)
    assert escape_key("grad_norm/actor 1.5-é") == "grad_norm/actor 1.5-é"


def test_long_values_fit_and_stay_distinct():
    values = {escape_value("x" * 7000 + end) for end in "ab"}
    assert [len(value) for value in values] == [validation.MAX_PARAM_VAL_LENGTH] * 2
    assert escape_value("a\0\ud800é") == r"a\x00\ud800é"


def test_a_deleted_experiment_is_restored():
    mlflow_store = Store.open()
    mlflow_store.client.delete_experiment(
        experiment_id := mlflow_store.ensure_project_experiment("runs")
    )
    recorder = Recorder()
    recorder.send(Run("runs", "run", {}, {}), [{"steps": 1, "mean": 2}], "FINISHED")
    recorder.close()
    (run,) = mlflow_store.client.search_runs([experiment_id])
    assert (run.info.status, run.data.metrics) == ("FINISHED", {"mean": 2})

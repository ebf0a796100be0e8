"""Training and registering against one real MLflow server, and under MLflow's own settings."""

import socket
import sys
import textwrap
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium
import psutil
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from helpers import SMALL_PPO, serving, shell
from mlflow import MlflowClient

import zoo
from zoo.errors import ZooError
from zoo.tracking import registry
from zoo.tracking.escaping import escape_key
from zoo.tracking.runs import MARKER_TAG, Recorder, Run
from zoo.tracking.store import Store, open_store
from zoo.training import command
from zoo.training.tracked import build_candidate

POLICY = Path(__file__).parent / "format_1/model/artifacts/policy"
gymnasium.register("PricedCartPole-v0", lambda prices: CartPoleEnv(), max_episode_steps=50)


@dataclass
class Server:
    url: str
    processes: list[psutil.Process]

    @property
    def client(self):
        return MlflowClient(self.url, self.url)

    def list_runs(self, experiment_name):
        experiment = self.client.get_experiment_by_name(experiment_name)
        return self.client.search_runs([experiment.experiment_id]) if experiment else []


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    executable = Path(sys.executable).with_name("mlflow")
    options = "--backend-store-uri", f"sqlite:///{directory}/server.db"
    options += "--artifacts-destination", str(directory / "artifacts")
    existing_processes = set(psutil.Process().children(recursive=True))
    with serving(executable, "server", *options) as url:
        yield Server(url, list(set(psutil.Process().children(recursive=True)) - existing_processes))


@pytest.fixture(autouse=True)
def project(request, monkeypatch):
    """Each test has its own project on the server, and a timeout that a busy machine meets."""
    monkeypatch.setenv("ZOO_PROJECT", request.node.originalname)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")
    return request.node.originalname


def train_candidate(directory="run", env="CartPole-v1", steps=256, **settings):
    zoo.train("ppo", env, SMALL_PPO, steps=steps, out=directory, **settings)
    return build_candidate(Path(directory))


def register_candidate(candidate):
    with open_store() as store:
        name, _ = registry.register_policies(store, "model", [candidate])
        return store.client.get_model_version_by_alias(name, "champion")


def wait_until_idle(recorder):
    deadline = time.monotonic() + 120
    while not recorder.idle:
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def open_silent_port():
    """Accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_a_champion_on_a_server_moves_only_when_asked(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    monkeypatch.setenv("ZOO_PROJECT", "Bob's a:b@c")
    store = Store.open()
    name = "Bob-s a-b-c.model"
    candidates = [
        replace(train_candidate(f"seed-{seed}", seed=seed), score=seed) for seed in range(2)
    ]
    assert registry.register_policies(store, "model", candidates[:1], "study") == (name, 1)
    registry.register_policies(store, "model", candidates, "study")
    assert zoo.load_policy(f"models:/{name}@champion").origin["seed"] == 0
    registry.register_policies(store, "model", candidates, "study", move=True)
    assert zoo.load_policy(f"models:/{name}@champion").origin["seed"] == 1
    assert not Path("mlflow.db").exists()


def test_any_keys_and_values_are_logged(server, project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    prices = {"milk (1l)": 2, "milk [1l]": 3, "milk _1l_": 4, "x" * 300: 5, "a//b": "y" * 9000}
    prices |= {f"item #{index}": index for index in range(120)}
    candidate = train_candidate(env="PricedCartPole-v0", **{"env.prices": prices})
    version = register_candidate(replace(candidate, metrics={"cost.heat (°C)": 1.5}))
    (run,) = server.list_runs(f"{project}.runs")
    assert (run.info.status, run.info.run_id) == ("FINISHED", version.run_id)
    logged = {key: value for key, value in run.data.params.items() if "prices" in key}
    assert sorted(value[:9] for value in logged.values()) == sorted(
        str(value)[:9] for value in prices.values()
    )
    assert version.tags[escape_key("validation.cost.heat (°C)")] == "1.5"


@pytest.mark.parametrize("tracking", ["local", "server"])
def test_a_separate_registry_is_used(tracking, server, project, monkeypatch):
    monkeypatch.setenv("ZOO_PROJECT", project := f"{project}-{tracking}")
    if tracking == "server":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    registry_uri = server.url if tracking == "local" else "sqlite:///registry.db"
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry_uri)
    version = register_candidate(build_candidate(POLICY))
    models = server.client.search_registered_models(f"name LIKE '{project}.%'")
    assert len(models) == (tracking == "local")
    assert len(server.list_runs(f"{project}.runs")) == (tracking == "server")
    assert zoo.load_policy(f"models:/{version.name}@champion").has_memory


@pytest.mark.parametrize("variable", ["EXPERIMENT_NAME", "EXPERIMENT_ID", "RUN_ID"])
def test_the_configured_experiment_has_the_only_run(variable, server, project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    monkeypatch.setenv("ZOO_PROJECT", project := f"{project}-{variable}")
    value = name = f"team/{variable}"
    if variable != "EXPERIMENT_NAME":
        value = server.client.create_experiment(name)
    if variable == "RUN_ID":
        value = server.client.create_run(value).info.run_id
    with monkeypatch.context() as patch:
        patch.setenv(f"MLFLOW_{variable}", value)
        candidate = train_candidate()
    version = register_candidate(candidate)
    (run,) = (run for run in server.list_runs(name) if run.data.params)
    assert run.info.run_id == version.run_id
    assert run.data.tags.get("mlflow.parentRunId") == (value if variable == "RUN_ID" else None)
    assert server.client.get_experiment_by_name(f"{project}.runs") is None


def test_the_fluent_settings_and_the_active_run_are_used(server, project):
    """In a process of its own, since MLflow keeps these settings in globals."""
    Path("dvc.yaml").touch()
    Path("notebooks").mkdir()
    program = f"""
        import mlflow
        from zoo.tracking.runs import Recorder, Run
        from zoo.tracking.store import Store

        def log_child(experiment_name):
            experiment_id = mlflow.set_experiment(experiment_name).experiment_id
            with mlflow.start_run() as parent:
                recorder = Recorder()
            recorder.send(Run("runs", "child", dict(seed=0), dict()), [], "FINISHED")
            recorder.close()
            (child,) = mlflow.MlflowClient().search_runs([experiment_id], "params.seed = '0'")
            assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id

        log_child("in MLflow's default store")
        mlflow.set_tracking_uri("{server.url}")
        log_child("{project}")
        mlflow.set_tracking_uri(None)
        mlflow.set_registry_uri("{server.url}")
        Store.open().client.create_registered_model("{project}")
    """
    shell("python", "-c", textwrap.dedent(program), cwd="notebooks")
    assert len(server.list_runs(project)) == 2
    assert server.client.get_registered_model(project)


def test_an_unknown_experiment_id_is_an_error(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "987654")
    with pytest.raises(ZooError, match="987654"):
        register_candidate(build_candidate(POLICY))
    assert registry.describe_registered_models() == {}


def test_a_server_that_hangs_during_training_ends_with_one_run(
    server, project, monkeypatch, caplog
):
    recorders = []

    class SuspendingRecorder(Recorder):
        def send(self, *arguments, **keywords):
            super().send(*arguments, **keywords)
            if not recorders:
                recorders.append(self)
                wait_until_idle(self)
                patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
                patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
                for process in server.processes:
                    process.suspend()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    with monkeypatch.context() as patch:
        patch.setattr(command, "SECONDS_BETWEEN_LOGS", -1)
        patch.setattr(command, "Recorder", SuspendingRecorder)
        try:
            candidate = train_candidate(steps=768)
            wait_until_idle(recorders[0])
        finally:
            for process in server.processes:
                process.resume()
    assert "MLflow missed a run" in caplog.text
    (incomplete,) = server.list_runs(f"{project}.runs")
    assert incomplete.info.status == "RUNNING"

    # As a retried request to create the run leaves.
    tags = {MARKER_TAG: incomplete.data.tags[MARKER_TAG]}
    server.client.create_run(incomplete.info.experiment_id, tags=tags)
    version = register_candidate(candidate)
    (run,) = server.list_runs(f"{project}.runs")
    assert (run.info.status, run.info.run_id) == ("FINISHED", incomplete.info.run_id)
    assert version.run_id == run.info.run_id
    history = server.client.get_metric_history(run.info.run_id, "learning_rate")
    assert [point.step for point in history] == [point["steps"] for point in candidate.curve]


def test_an_incomplete_run_of_a_study_is_completed(server, project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    run_id = replace(build_candidate(POLICY).run, params={}).sync(Store.open(), [], None)
    assert register_candidate(build_candidate(POLICY)).run_id == run_id
    (run,) = server.list_runs(f"{project}.runs")
    assert (run.info.status, run.data.params["seed"]) == ("FINISHED", "0")


def test_close_does_not_wait_for_each_queued_update(monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with open_silent_port() as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        recorder = Recorder()
        for _ in range(20):
            recorder.send(Run("runs", "run", {}, {}), [], "FINISHED")
        recorder.close()
        assert not recorder.idle
        assert "no response in 1 seconds" in caplog.text
    wait_until_idle(recorder)

import gc
import json
import os
import resource
import shutil
import signal
import tracemalloc
from pathlib import Path

import pytest
from helpers import SMALL_PPO, fit
from lightning.pytorch.callbacks import LambdaCallback

import zoo
from zoo.errors import InputError, TrainingError
from zoo.tracking.store import Store
from zoo.training.resolve import resolve_run
from zoo.training.run_directory import RunDirectory
from zoo.training.train import train_run

RUNS = {
    "ppo-vpac": (
        "Hopper-v5",
        {
            "steps": 1280,
            "data.num_envs": 4,
            "data.rollout_steps": 32,
            "agent.batch_size": 64,
            "agent.epochs": 2,
        },
    ),
    "ppo-reliable": (
        "Pendulum-v1",
        {
            "steps": 1280,
            "data.num_envs": 4,
            "data.rollout_steps": 32,
            "agent": {"psi_start": 0, "learn_std": True, "average": 0.7, "episode_steps": 50},
        },
    ),
    "iqn": ("CartPole-v1", {"steps": 1280, "data.buffer_size": 600}),
    "iqn-static": (
        "zoo/Maintenance-v0",
        {"steps": 5120, "data.rollout_steps": 8, "agent.thresholds": 16},
    ),
    "dsac-cvar": (
        "Pendulum-v1",
        {"steps": 1280, "data.rollout_steps": 32, "data.steps_per_update": 8, "agent.levels": 8},
    ),
    "offpolicy-vpac": ("MountainCar-v0", {"episodes": 10, "data.curve_episodes": 2}),
}


def call_at_batch(batch_number, action):
    progress_values = []

    def on_progress(progress, curve):
        progress_values.append(progress)
        if len(progress_values) == batch_number:
            action()

    return on_progress


def read_outputs(path):
    return {
        name: Path(path, name).read_bytes()
        for name in ("weights.safetensors", "policy.json", "curve.csv")
    }


@pytest.mark.parametrize("name", RUNS)
def test_signals_write_a_checkpoint_and_the_rerun_is_exact(name):
    spec = resolve_run(name, *RUNS[name])
    train_run(spec, Path("reference"))
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGTERM:
        with pytest.raises(SystemExit) as exit_info:
            train_run(
                spec,
                Path("resumed"),
                on_progress=call_at_batch(2, lambda n=number: os.kill(os.getpid(), n)),
            )
        assert exit_info.value.code == 128 + number
        assert not Path("resumed/policy.json").exists()
    progress_values = []
    train_run(
        spec, Path("resumed"), on_progress=lambda progress, curve: progress_values.append(progress)
    )
    assert progress_values[0] > 0.6
    assert read_outputs("resumed") == read_outputs("reference")
    assert not Path("resumed/.unfinished").exists()


def test_a_full_disk_and_a_damaged_checkpoint_lose_nothing():
    spec = resolve_run("iqn", *RUNS["iqn"], {"checkpoint.every_steps": 256})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(
            TrainingError,
            match=r"cannot write .*768.*File too large; the earlier checkpoints are intact",
        ):
            train_run(
                spec,
                Path("resumed"),
                on_progress=call_at_batch(
                    5, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
                ),
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    older, newer = sorted(Path("resumed/.unfinished").glob("*.pt*"))
    content = newer.read_bytes()
    for damaged in content[:5000], content[:60_000] + bytes(4096) + content[64_096:]:
        newer.write_bytes(damaged)
        with pytest.raises(TrainingError, match=f"{newer.name} is damaged"):
            train_run(spec, Path("resumed"))
    assert older.exists()
    newer.unlink()
    train_run(spec, Path("resumed"))
    train_run(spec, Path("reference"))
    assert read_outputs("resumed") == read_outputs("reference")


def test_a_resumed_run_is_one_mlflow_run_and_keeps_its_settings():
    env, settings = RUNS["iqn"]
    with pytest.raises(TrainingError, match="stopped at"):
        zoo.train(
            "iqn",
            env,
            settings,
            out="run",
            trainer={"max_steps": 1},
            data={"num_envs": 32},
        )
    with pytest.raises(InputError, match="unfinished run with seed=0, not 1"):
        zoo.train("iqn", env, settings, out="run", seed=1, data={"num_envs": 32})
    zoo.train("iqn", env, settings, out="run", data={"num_envs": 32})
    train_run(resolve_run("iqn", env, settings, {"data.num_envs": 32}), Path("reference"))
    assert read_outputs("run") == read_outputs("reference")
    store = Store.open()
    (mlflow_run,) = store.client.search_runs([store.ensure_project_experiment("runs")])
    assert (mlflow_run.info.status, mlflow_run.data.params["agent.gamma"]) == ("FINISHED", "0.99")
    assert "version.torch" in mlflow_run.data.tags
    assert [
        point.step for point in store.client.get_metric_history(mlflow_run.info.run_id, "mean")
    ] == [512, 1024, 1280]


@pytest.mark.parametrize(
    ("name", "env"), [("ppo-vpac", "CartPole-v1"), ("iqn-static", "zoo/TwoFlips-v0")]
)
def test_a_checkpoint_of_format_1_continues(name, env):
    directory = RunDirectory(
        shutil.copytree(Path(__file__).parent / "format_1" / name, Path("run"))
    )
    stored = json.loads((directory.checkpoints / "settings.json").read_text())
    overrides = {key: stored[key] for key in ("steps", "agent", "data")}
    spec = resolve_run(name, env, overrides)
    if name == "iqn-static":
        with pytest.raises(InputError, match=r"agent\.mean_weight=0\.0, not 1"):
            directory.check_compatible(spec)
        spec = resolve_run(name, env, overrides, {"agent.mean_weight": 0})
    directory.check_compatible(spec)
    progress_values = []
    train_run(
        spec,
        directory.path,
        on_progress=lambda progress, curve: progress_values.append(progress * 512),
    )
    assert progress_values == [384, 448, 512]
    assert zoo.load_policy("run").origin["steps"] == 512


@pytest.mark.parametrize("name", ["ppo", "iqn"])
def test_memory_does_not_grow_with_the_steps(name):
    traced_bytes = []

    def measure_memory(trainer, agent, output, batch, index):
        if index == 29:  # after the first update, whose imports are slow to trace
            tracemalloc.start()
        if index in (34, 104):
            gc.collect()
            traced_bytes.append(tracemalloc.get_traced_memory()[0])

    callback = LambdaCallback(on_train_batch_end=measure_memory)
    settings = (
        SMALL_PPO
        if name == "ppo"
        else {
            "data": {
                "num_envs": 32,
                "rollout_steps": 8,
                "buffer_size": 2000,
                "steps_per_update": 256,
            }
        }
    )
    try:
        fit(name, "zoo/Portfolio-v0", settings, steps=256 * 105, callbacks=[callback])
    finally:
        tracemalloc.stop()
    assert traced_bytes[1] - traced_bytes[0] < 100_000

"""The Trainer of a run: under SLURM, with `fast_dev_run`, and on other platforms."""

import runpy
import signal
import socket
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from helpers import SMALL_PPO, fit, same_weights
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback, OnExceptionCheckpoint
from lightning.pytorch.plugins.environments import SLURMEnvironment
from typer.testing import CliRunner

import zoo
from zoo.cli import app
from zoo.errors import InputError
from zoo.training import signals
from zoo.training.assemble import assemble_run
from zoo.training.resolve import resolve_run
from zoo.training.train import train_run
from zoo.training.trainer import find_loopback_interface

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
SLURM_VARIABLES = {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "train", "SLURM_JOB_ID": "7"}


def create_spec(seed, **settings):
    return resolve_run("ppo", "CartPole-v1", SMALL_PPO, {"steps": 512, "seed": seed}, settings)


def save_foreign_checkpoint(path, monkeypatch):
    """Save a checkpoint of seed 0 after one batch, and enter a SLURM job."""

    def save_checkpoint(trainer, *_):
        if trainer.global_step == 1:
            trainer.save_checkpoint(path)

    callback = LambdaCallback(on_train_batch_end=save_checkpoint)
    fit("ppo", "CartPole-v1", SMALL_PPO, steps=512, callbacks=[callback])
    for name, value in SLURM_VARIABLES.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("path", "trainer"),
    [
        ("hpc_ckpt_1.ckpt", {}),
        ("scratch/hpc_ckpt_12.ckpt", {"default_root_dir": "scratch"}),
        ("run/hpc_ckpt_1.ckpt", {"default_root_dir": "run"}),
        (
            "on_exception.ckpt",
            {"callbacks": [OnExceptionCheckpoint(".")], "enable_checkpointing": True},
        ),
    ],
)
def test_a_run_ignores_the_checkpoint_of_another(path, trainer, monkeypatch):
    train_run(create_spec(1), Path("reference"))
    save_foreign_checkpoint(path, monkeypatch)
    train_run(create_spec(1, trainer=trainer), Path("run"))
    assert same_weights(zoo.load_policy("run"), zoo.load_policy("reference"))


def test_a_users_trainer_resumes_only_its_own_slurm_checkpoint(monkeypatch):
    save_foreign_checkpoint("hpc_ckpt_1.ckpt", monkeypatch)

    def list_batch_indices(spec):
        indices = []
        callback = LambdaCallback(on_train_batch_start=lambda *args: indices.append(args[-1]))
        options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        options["plugins"] = [SLURMEnvironment(auto_requeue=False)]
        Trainer(max_epochs=1, accelerator="cpu", callbacks=callback, **options).fit(
            *assemble_run(spec)
        )
        return indices

    with pytest.raises(InputError, match=r"hpc_ckpt_1.ckpt .* another seed; .*default_root_dir"):
        list_batch_indices(create_spec(1))
    with pytest.raises(InputError, match=r"another agent\.clip"):
        list_batch_indices(create_spec(0, agent={"clip": 0.05}))
    assert list_batch_indices(create_spec(0)) == [1]


@pytest.mark.parametrize(
    ("name", "env", "batch_count"),
    [("ppo", "CartPole-v1", True), ("iqn", "CartPole-v1", True), ("dsac", "Pendulum-v1", 3)],
)
def test_fast_dev_run_updates_the_weights_in_that_many_batches(name, env, batch_count):
    spec = resolve_run(name, env, {"trainer.fast_dev_run": batch_count})
    progress = []
    train_run(spec, Path("run"), on_progress=lambda fraction, _: progress.append(fraction))
    assert len(progress) == batch_count
    assert progress[-1] == 1
    assert "loss/" in Path("run/curve.csv").read_text()


def test_fast_dev_run_returns_a_policy_and_stores_nothing():
    policy = zoo.train("ppo", "CartPole-v1", SMALL_PPO, trainer={"fast_dev_run": True}, out="run")
    assert policy.network.inputs.count == 256
    arguments = ["train", "ppo", "CartPole-v1", "trainer.fast_dev_run=true", "--out", "run"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["lo", "lo0", "Loopback Pseudo-Interface 1"])
def test_the_loopback_interface_is_found_by_its_address(name, monkeypatch):
    addresses = {"Ethernet": "192.0.2.7", name: "127.0.0.1"}
    interfaces = {
        interface: [SimpleNamespace(family=socket.AF_INET, address=address)]
        for interface, address in addresses.items()
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    assert find_loopback_interface() == name


def test_a_forced_exit_needs_no_sigkill(monkeypatch):
    monkeypatch.delattr(signal, "SIGKILL", raising=False)
    assert runpy.run_path(signals.__file__)["KILL_SIGNAL"] == signal.SIGTERM

"""Real processes on the CPU, which communicate with gloo over loopback."""

import math
import multiprocessing
import runpy
import shutil
import socket
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import torch
from helpers import ROOT
from ranks import train_one_batch

import zoo
from zoo.tracking.store import Store
from zoo.training.trainer import find_loopback_interface

TRAIN_COMMAND = """train ppo-vpac Hopper-v5 steps=10240 data.num_envs=4 data.rollout_steps=32
agent.batch_size=128 agent.epochs=4 trainer.devices=2 trainer.accelerator=cpu
checkpoint.every_steps=512 --out"""
# A fork saves the imports, which take longer than the training. Autograd forbids it beside a GPU.
START_METHOD = "fork" if sys.platform == "linux" and not torch.cuda.is_available() else "spawn"
TIMEOUT_SECONDS = 200


def run_script(name, *arguments):
    sys.argv = [shutil.which(name), *arguments]
    runpy.run_path(sys.argv[0], run_name="__main__")


@contextmanager
def start_script(*command):
    """Run a console script in a child process, and kill its process tree on exit."""
    process = multiprocessing.get_context(START_METHOD).Process(target=run_script, args=command)
    process.start()
    try:
        yield process
    finally:
        if process.is_alive():
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
            process.kill()
        process.join()


def start_torchrun(options, *command):
    options += f" --master-addr 127.0.0.1 --start-method {START_METHOD} --run-path"
    return start_script("torchrun", *options.split(), *command)


def wait_for_exit_code(process):
    process.join(TIMEOUT_SECONDS)
    return process.exitcode


def wait_for_checkpoints(process, count):
    """Wait until the run has `count` checkpoint files that it did not have at the call."""
    old_paths = set(Path("resumed").glob(".unfinished/*.pt"))
    while len(set(Path("resumed").glob(".unfinished/*.pt")) - old_paths) < count:
        assert process.is_alive()
        time.sleep(0.02)


@pytest.fixture
def port(monkeypatch):
    """A free port for torchrun, whose ranks then communicate over loopback."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", find_loopback_interface())
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_a_dead_rank_ends_the_job_and_the_rerun_is_exact(port, monkeypatch):
    command = TRAIN_COMMAND.split()
    options = f"--nproc-per-node 2 --master-port {port}"
    with start_torchrun(options, shutil.which("zoo"), *command, "reference") as launcher:
        assert wait_for_exit_code(launcher) == 0
    monkeypatch.delenv("GLOO_SOCKET_IFNAME")  # Without a launcher, riskzoo must select it.
    with start_script("zoo", *command, "resumed") as first_rank:
        wait_for_checkpoints(first_rank, 3)
        parent = psutil.Process(first_rank.pid)
        (second_rank,) = (child for child in parent.children() if "train" in child.cmdline())
        listening_addresses = {
            connection.laddr.ip
            for process in (parent, second_rank)
            for connection in process.net_connections()
            if connection.status == "LISTEN"
        }
        assert listening_addresses <= {"127.0.0.1", "::1"}
        second_rank.kill()
        assert wait_for_exit_code(first_rank) not in (0, None)
    assert not Path("resumed/policy.json").exists()
    with start_script("zoo", *command, "resumed") as first_rank:
        wait_for_checkpoints(first_rank, 1)
        first_rank.terminate()
        assert wait_for_exit_code(first_rank) == 143
    with start_script("zoo", *command, "resumed") as first_rank:
        assert wait_for_exit_code(first_rank) == 0
    assert (
        Path("resumed/weights.safetensors").read_bytes()
        == Path("reference/weights.safetensors").read_bytes()
    )
    assert zoo.load_policy("resumed").network.inputs.count == 10240 / 2
    store = Store.open()
    assert len(store.client.search_runs([store.ensure_project_experiment("runs")])) == 2


def test_two_nodes_stay_identical_and_learn_as_one_rank_does(port):
    zoo.record("optimal", "zoo/Maintenance-v0", episodes=20, uniform=0.3, out="Discrete.parquet")
    zoo.record(lambda _: [0.2], "zoo/Execution-v0", episodes=20, noise=0.1, out="Box.parquet")
    script = str(ROOT / "tests" / "ranks.py")
    with (
        start_torchrun(f"--nnodes 2 --master-port {port} --node-rank 0", script) as first_node,
        start_torchrun(f"--nnodes 2 --master-port {port} --node-rank 1", script) as second_node,
    ):
        assert (wait_for_exit_code(first_node), wait_for_exit_code(second_node)) == (0, 0)
    ranks = [torch.load(f"rank-{rank}.pt") for rank in (0, 1)]
    for name in "own_agents:TwoOptimisers", "iqn-static", "ppo-cvar", "ppo-reliable", "ppo-vpac":
        first_result, second_result = (results[name] for results in ranks)
        torch.testing.assert_close(
            first_result["weights"], second_result["weights"], rtol=0, atol=0
        )
        assert first_result["curve"] == second_result["curve"]
        assert not set(first_result["seeds"].tolist()) & set(second_result["seeds"].tolist())
    assert first_result["curve"]["steps"] == 10_240
    assert first_result["curve"]["mean"] > 40  # a random policy gets 22

    state_dict_keys = [key for key in ranks[0] if isinstance(key, tuple)]
    assert len(state_dict_keys) == 6
    for key in state_dict_keys:
        torch.testing.assert_close(ranks[0][key], ranks[1][key], rtol=0, atol=0)

    pooled = ranks[0]["one_batch"]
    single_rank = train_one_batch(1)
    pooled["actor.inputs.count"] *= 2
    torch.testing.assert_close(pooled, single_rank, rtol=1e-3, atol=1e-5)
    for results in ranks:
        assert "manual_backward" in results["error"]
        assert results["pooled"] == pytest.approx([1.8, math.nan], nan_ok=True)

import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import gymnasium
import numpy as np
import psutil

from zoo.provenance import file_access
from zoo.training.assemble import assemble_run
from zoo.training.resolve import resolve_run
from zoo.training.trainer import build_trainer, silence_lightning

ROOT = Path(__file__).parents[1]
SMALL_PPO = {
    "data": {"num_envs": 32, "rollout_steps": 8},
    "agent": {"hidden": [16], "batch_size": 128, "epochs": 4, "learning_rate": 0.01},
}


def fit(name, env, /, *layers, callbacks=(), **settings):
    """The trained agent."""
    return fit_spec(resolve_run(name, env, *layers, settings), callbacks)


def fit_spec(spec, callbacks=()):
    agent, data = assemble_run(spec)
    with silence_lightning():
        build_trainer(spec, False, callbacks).fit(agent, datamodule=data)
    return agent


def state_of(agent):
    return {name: value.clone() for name, value in agent.state_dict().items()}


def shell(*command, fails=False, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=400, **options
    )
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done


@contextmanager
def serving(*command):
    """An MLflow server of our own, on a free port of loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = "--host", "127.0.0.1", "--port", str(port), "--workers", "1"
    server = psutil.Popen(
        [*command, *options], env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    )
    try:
        for _ in range(900):
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                break
            except OSError:
                time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        family = [*server.children(recursive=True), server]
        for process in family:
            process.kill()
        psutil.wait_procs(family, 5)


def same_weights(first, second):
    ours, theirs = first.tensors(), second.tensors()
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def unload_modules(directory, initial_env_ids):
    """Remove the modules imported from `directory`, and the environments registered since."""
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(directory)):
            del sys.modules[name]
            file_access.by_module.pop(name, None)
    for name in gymnasium.registry.keys() - initial_env_ids:
        del gymnasium.registry[name]

import importlib
import sys
from pathlib import Path

import gymnasium
import helpers
import pytest

from zoo.studies.plan import Plan


@pytest.fixture(autouse=True)
def restart(monkeypatch, tmp_path):
    """Return a function that unloads the user's modules, as a new process would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    initial_env_ids = set(gymnasium.registry)

    def unload_modules():
        helpers.unload_modules(tmp_path, initial_env_ids)
        importlib.invalidate_caches()

    yield unload_modules
    unload_modules()


@pytest.fixture
def load():
    """Return a function that writes a study file and loads its plan."""

    def load_plan(text, out="out", **overrides):
        Path("mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Plan.load(Path("mine.yaml"), root=Path(out), overrides=overrides)

    return load_plan


@pytest.fixture
def trained(monkeypatch):
    """Return a list that gains the (row, seed) of each run that this process trains."""
    from zoo.studies import jobs

    runs = []
    train_job = jobs.train_job

    def record_and_train(job):
        runs.append((job.row, job.spec.seed))
        train_job(job)

    monkeypatch.setattr(jobs, "train_job", record_and_train)
    return runs

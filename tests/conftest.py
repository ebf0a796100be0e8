import os
import sys
from pathlib import Path

import probes  # noqa: F401  registers the probe tasks
import pytest
import torch
from hypothesis import settings

from zoo.tracking import store as tracking_store

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("quick")
torch.set_num_threads(1)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, with its own MLflow store and with `zoo` on the path."""
    folder = tmp_path / "mon dépôt"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in "TRACKING_URI", "REGISTRY_URI", "EXPERIMENT_ID", "EXPERIMENT_NAME", "RUN_ID":
        monkeypatch.delenv(f"MLFLOW_{name}", raising=False)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    monkeypatch.setenv("DVC_NO_ANALYTICS", "1")


@pytest.fixture(autouse=True, scope="session")
def _migrate_once(tmp_path_factory):
    """MLflow's migrations take over a second, so each test's store is a copy of one result."""
    template = tmp_path_factory.mktemp("mlflow") / "template.db"
    migrate = tracking_store._migrate_sqlite

    def copy_template(database):
        if not template.exists():
            migrate(template)
        database.write_bytes(template.read_bytes())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracking_store, "_migrate_sqlite", copy_template)
        yield

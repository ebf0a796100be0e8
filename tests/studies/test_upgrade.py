"""Runs that release 0.3.0 stored stay valid until a behavior version or the user's code changes."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT, edit

import zoo
import zoo.agents.ppo
from zoo.envs.execution import Execution
from zoo.errors import InputError, TrainingError
from zoo.pipeline import fingerprints
from zoo.provenance import behavior, digests, file_access, fingerprint
from zoo.studies.executor import Placement
from zoo.studies.plan import Plan
from zoo.studies.recording import record_datasets
from zoo.training.run_directory import RunDirectory

RELEASE = ROOT / "tests" / "training" / "release_0_3_0"
SETTINGS = {
    "steps": 512,
    "wrappers": ["fees:Fee"],
    "data": {"num_envs": 4, "rollout_steps": 16},
    "agent": {"hidden": [8], "batch_size": 32, "epochs": 2},
}


@pytest.fixture
def train_fixture_run():
    # Another test may have imported a different module of this name.
    sys.modules.pop("fees", None)
    file_access.by_module.pop("fees", None)
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    return lambda out, **overrides: zoo.train(
        "ppo-vpac", "zoo/Execution-v0", SETTINGS, out=out, **overrides
    )


def test_an_unfinished_run_ends_where_the_release_did(train_fixture_run):
    actual = train_fixture_run("unfinished").tensors()
    for name, expected in zoo.load_policy("finished").tensors().items():
        assert actual[name] == pytest.approx(expected, abs=2e-5), name
    record = RunDirectory(Path("unfinished")).read_record()
    names = {"behavior:ppo", "behavior:zoo/Execution-v0", "file:fee.txt", "module:fees"}
    assert record["sources"].keys() == names
    assert record["processor"]
    assert len(record["source_digest"]) == 16


def test_a_finished_run_is_left_unchanged_and_can_be_extended(train_fixture_run):
    train_fixture_run("finished")
    assert Path("finished/run.json").read_bytes() == (RELEASE / "finished/run.json").read_bytes()
    assert train_fixture_run("finished", steps=640).origin["steps"] == 640


@pytest.mark.parametrize("out", ["finished", "unfinished"])
@pytest.mark.parametrize(
    ("component", "name"), [(zoo.agents.ppo, "ppo"), (Execution, "zoo/Execution-v0")]
)
def test_a_raised_version_makes_it_stale(train_fixture_run, monkeypatch, out, component, name):
    monkeypatch.setattr(component, "behavior_version", component.behavior_version + 1)
    with pytest.raises(InputError, match=f"behavior_version of {name} changed"):
        train_fixture_run(out)


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("fee.txt", "0.5", "0.6", "file fee.txt"),
        ("fees.py", "reward - self", "reward + self", "module fees"),
        ("unfinished/.unfinished/sources.jsonl", "98cd7535", "00000000", "behavior_version"),
    ],
)
def test_other_data_or_code_makes_it_stale(train_fixture_run, path, old, new, message):
    edit(path, old, new)
    with pytest.raises(InputError, match=message):
        train_fixture_run("unfinished")


def test_a_dataset_that_is_recorded_again_keeps_its_identity(monkeypatch):
    note = json.loads((RELEASE / "recording_note.json").read_text())
    del note["file"]
    task = "{env: zoo/Diagnosis-v0, record: {policy: optimal, uniform: 0.3, episodes: 1000}}"
    Path("mine.yaml").write_text(f"tasks: [{task}]\nseeds: 1\nrows: {{a: {{agent: iqn}}}}")

    def hash_dataset():
        record_datasets(Plan.load(Path("mine.yaml")), Placement(1))
        return fingerprint.compute_digest("recorded:recorded/mine/Diagnosis-v0/seed-0.parquet")

    assert hash_dataset() == digests.hash_value(note)
    monkeypatch.setitem(behavior.STAGE_VERSIONS, "recording", 2)
    assert hash_dataset() != digests.hash_value(note)


def test_an_evaluation_is_repeated_only_after_a_version_was_raised():
    code = json.loads((RELEASE / "recording_note.json").read_text())["sources"]
    code |= {"package:zoo.evaluation": "a6b4ec8babcb0618"}
    path = Path("evaluate.json")
    original = json.dumps({"settings": "a", "code": code})
    for settings, version, is_rewritten in ("a", "1", False), ("b", "1", True), ("a", "2", True):
        path.write_text(original)
        content = {"settings": settings, "code": {"behavior:evaluation": version}}
        fingerprints.write_evaluation_fingerprint(path, content)
        assert (path.read_text() != original) == is_rewritten


def test_a_cost_bound_of_no_width_is_withdrawn(train_fixture_run):
    bound = {"limit": 1, "estimate": 0.0, "upper_bound": 0.0, "episodes": 300, "holds": True}
    path = Path("finished/run.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"limits": {"cost": bound}}))
    with pytest.raises(TrainingError, match="not shown to hold"):
        train_fixture_run("finished")


def test_a_run_continues_once_its_dataset_needs_log_ends():
    rows = [f"{index // 4},{index % 4},{index % 3},{index % 5}" for index in range(48)]
    Path("steps.csv").write_text("\n".join(["episode,obs,action,reward", *rows]))
    settings = {"steps": 4, "agent.hidden": [4], "agent.batch_size": 8}
    zoo.train("iqn", "steps.csv", settings, out="run")
    zoo.train("iqn", "steps.csv", settings | {"log.ends": "terminated"}, out="run")
    with pytest.raises(InputError, match="an earlier content"):
        zoo.train("iqn", "steps.csv", settings | {"log.ends": "truncated"}, out="run")

import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, edit
from typer.testing import CliRunner

from zoo.cli import app
from zoo.config.overrides import flatten_tree
from zoo.errors import InputError
from zoo.studies.executor import Placement
from zoo.studies.plan import Plan
from zoo.studies.schema import Range
from zoo.studies.tuning.search import Search
from zoo.studies.tuning.tune import tune_study
from zoo.tracking.store import Store

STUDY = """\
tasks: [zoo/FourRooms-v0]
seeds: 2
tuning: {trials: 3, parallel: 3, seeds: [1000, 1001], episodes: 20, settings: {episodes: 400}}
settings: {data.blocks: 2}
rows:
  ac:
    agent: ac
    search: {agent.actor_step: [0.003, 0.01, 1e308]}
  vpac:
    agent: vpac
    search_by_task: {FourRooms-v0: {agent.psi: {low: 1e-3, high: 1, log: true}}}
  untouched: {agent: vaac}
"""


def load_study(text=STUDY, out="out", **overrides):
    Path("mine.yaml").write_text(text)
    return Plan.load(Path("mine.yaml"), root=Path(out), overrides=overrides)


def test_the_search_explores_and_then_converges():
    search = Search({"x": Range(low=1e-4, high=1, log=True), "y": ["a", [1, 2]]}, 4)
    proposals = []
    for _ in range(40):
        number, settings = search.propose_trial()
        proposals.append(settings)
        score = -abs(math.log(settings["x"] / 0.02)) - 3 * (settings["y"] == "a")
        search.report_score(number, score)
    assert sorted(point["x"] for point in proposals[:4]) == [0.000316, 0.00316, 0.0316, 0.316]
    near = [0.005 < point["x"] < 0.08 and point["y"] == [1, 2] for point in proposals[-20:]]
    assert sum(near) >= 10  # A random search would give 3.


def test_tuning_selects_the_best_survives_a_failed_trial_and_resumes(trained):
    load_study()
    output = CliRunner().invoke(app, ["tune", "mine.yaml", "--out=out", "--workers=1"]).stdout
    trials = pd.read_csv("out/trials.csv")
    assert trials.groupby(["row", "objective"]).size().to_dict() == {
        ("ac", "mean"): 3,
        ("vpac", "cvar:0.1"): 3,
    }
    assert set(trials["seeds"]) == {"1000 1001"}
    assert set(trials["budget"]) == {400}
    assert ["diverged" in message for message in trials["failure"].dropna()] == [True]

    tuned = {cell.row: cell.spec for cell in Plan.load(Path("out/mine.yaml")).cells}
    best = trials.loc[trials.query("row == 'vpac'")["score"].idxmax()]
    assert tuned["ac"].agent.actor_step in (0.003, 0.01)
    assert tuned["ac"].budget == 1000
    assert json.loads(best["settings"]) == {"agent.psi": tuned["vpac"].agent.psi}
    assert best["settings"] in output

    modification_times = {
        path: path.stat().st_mtime_ns for path in Path("out").rglob("policy.json")
    }
    tune_study(load_study(tuning={"trials": 4}), Placement(workers=1))
    extended_trials = pd.read_csv("out/trials.csv")
    assert extended_trials[:6].equals(trials)
    assert len(extended_trials) == 8
    assert all(
        path.stat().st_mtime_ns == modification_time
        for path, modification_time in modification_times.items()
    )
    store = Store.open()
    mlflow_runs = store.client.search_runs([store.ensure_project_experiment("tune-mine")])
    assert len(mlflow_runs) == len(list(Path("out").rglob("policy.json")))
    assert best["score"] == pytest.approx(
        sum(
            run.data.metrics["objective"] / 2
            for run in mlflow_runs
            if (run.data.tags["row"], run.data.tags["trial"]) == ("vpac", str(best["trial"]))
        ),
        rel=1e-4,
    )

    trained.clear()
    tune_study(load_study(protocol={"alpha": 0.5}), Placement(workers=1))
    assert {row for row, _ in trained} == {"ac"}  # Only the failed trial is repeated.
    rescored = pd.read_csv("out/trials.csv").query("row == 'vpac'")
    assert (rescored["score"] > trials.query("row == 'vpac'")["score"]).all()

    edit("out/mine.yaml", "seeds: 2", "seeds: 5")
    with pytest.raises(InputError, match=r"mine\.yaml was edited"):
        tune_study(load_study(), Placement(workers=1))


def test_a_search_of_release_0_2_0_is_resumed_until_its_task_changes(trained, restart):
    old = Path(__file__).parent / "release_0_2_0"
    shutil.copytree(old / "tune", "out")
    tune_study(Plan.load(old / "old.yaml", root=Path("out")), Placement(workers=1))
    assert trained == []
    before, after = (pd.read_csv(root / "trials.csv") for root in (old / "tune", Path("out")))
    assert after["score"].tolist() == pytest.approx(before["score"].tolist())

    Path("flips.py").write_text("import gymnasium\nclass Mine(gymnasium.Wrapper): LEVEL = 1")
    keys = {"wrappers": ["flips:Mine"]}
    tune_study(Plan.load(old / "old.yaml", root=Path("new"), overrides=keys), Placement(workers=1))
    edit("flips.py", "= 1", "= 2")
    restart()
    with pytest.raises(InputError, match="module flips changed"):
        tune_study(
            Plan.load(old / "old.yaml", root=Path("new"), overrides=keys), Placement(workers=1)
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[1000, 1001]", "[1, 1000]", "must differ from the reported seeds"),
        ("low: 1e-3", "low: 0", "above 0 on a log scale"),
        ("low: 1e-3, high: 1, log: true", "low: -1e-9, high: 1", "search of row vpac: agent.psi"),
        ("agent.psi", "agent.psy", "did you mean 'psi'"),
        ("agent: vpac", "agent: vpac\n    sweep: {agent.psi: [1]}", "a sweep and a search"),
        ("search", "#", "no row has a search"),
    ],
)
def test_an_invalid_search_is_rejected_before_training(old, new, message):
    with pytest.raises(InputError, match=message):
        tune_study(load_study(STUDY.replace(old, new)), Placement())
    assert not Path("out").exists()


def test_the_study_file_is_never_overwritten():
    with pytest.raises(InputError, match="would replace"):
        tune_study(load_study(out="."), Placement())


def test_the_mujoco_study_has_the_best_trials_of_an_equal_search():
    trials = pd.read_csv(ROOT / "reports/tuning/mujoco.csv")
    plan = Plan.load(ROOT / "pipelines/mujoco.yaml")
    for cell in plan.cells:
        cell_trials = trials[(trials["task"] == cell.task) & (trials["row"] == cell.row)]
        assert len(cell_trials) == plan.study.tuning.trials
        best = json.loads(cell_trials.loc[cell_trials["score"].idxmax(), "settings"])
        assert best.items() <= flatten_tree(cell.spec.describe()).items()


def test_the_paper_budget_matches_the_published_protocol():
    plan = Plan.load(ROOT / "pipelines/mujoco.yaml", "paper")
    assert {len(cell.seeds) for cell in plan.cells} == {20}
    assert plan.study.protocol.fixed_start
    batches = {
        (cell.task, cell.spec.budget / cell.spec.data.num_envs / 2048) for cell in plan.cells
    }
    assert batches == {("HalfCheetah-v5", 1500), ("Hopper-v5", 1500), ("Walker2d-v5", 2500)}

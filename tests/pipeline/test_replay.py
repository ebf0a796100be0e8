"""The checks of the evaluations that git stores."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, shell

from zoo.errors import ZooError
from zoo.evaluation import evaluate
from zoo.pipeline import steps
from zoo.pipeline.project import Project
from zoo.pipeline.replay import check_stored_metrics, replay_sample
from zoo.pipeline.stages import build_pipeline
from zoo.studies.executor import Placement

IN_PROCESS = Placement(workers=1)
STUDY = """\
tasks: [zoo/FourRooms-v0]
seeds: 2
settings: {episodes: 100}
protocol: {episodes: 1200}
rows: {ac: {agent: ac, sweep: {agent.value_step: [0.1, 0.3]}}}
"""


def test_a_tracked_evaluation_is_small_and_a_replay_checks_it():
    Path("pipelines").mkdir()
    Path("pipelines/mine.yaml").write_text(STUDY)
    Path("params.yaml").write_text("tracked_evaluations: [mine]")
    project = Project.open()
    stages = build_pipeline(project)["stages"]
    assert stages["evaluate-mine"]["outs"][0]["evaluations/mine"]["cache"] is False
    assert "evaluations/mine" in stages["replay"]["deps"]
    steps.run_train_stage(project, "mine", "ac", IN_PROCESS)
    steps.run_evaluate_stage(project, "mine", IN_PROCESS)
    paths = [Path(f"evaluations/mine/{name}.parquet") for name in ("returns", "policies")]
    returns, policies = map(pd.read_parquet, paths)
    assert (len(returns), returns["value"].dtype) == (4 * 1000, np.float32)
    assert set(policies["episodes"]) == {1200}

    def replay_tables(returns, policies):
        returns.to_parquet(paths[0])
        policies.to_parquet(paths[1])
        _, *messages = replay_sample(project.plans, IN_PROCESS)
        return {message.rpartition(": ")[2] for message in messages}

    assert replay_tables(returns, policies) == {"the same returns"}
    (verdict,) = replay_tables(returns[::-1], policies)
    assert "another processor" in verdict
    for corrupted_tables in (
        (returns.assign(value=returns["value"] * 1.01 + 20), policies),
        (returns, policies.assign(cvar=policies["cvar"] + 1)),
        (returns[::-1], policies.assign(mean=policies["mean"] + 1)),
        (returns[:0], policies),
    ):
        with pytest.raises(ZooError, match="dvc repro --force -s evaluate-mine"):
            replay_tables(*corrupted_tables)

    Path("params.yaml").write_text("tracked_evaluations: [mien]")
    with pytest.raises(ZooError, match="did you mean 'mine'"):
        build_pipeline(Project.open())


@pytest.mark.parametrize(
    "study",
    [
        "tasks: [zoo/Execution-v0]\nrows: {even: {policy: 'zoo.envs.execution:even_schedule'}}",
        "tasks: [zoo/FourRooms-v0]\nsettings: {episodes: 20}\nrows: {ac: {agent: ac}}",
        "tasks: [zoo/TwoFlips-v0]\nsettings: {episodes: 20}\nrows: {ac: {agent: ac}}",
    ],
    ids=["sampled", "exact moments", "exact distribution"],
)
def test_every_policys_metrics_are_checked_against_its_stored_returns(study):
    Path("pipelines").mkdir()
    Path("pipelines/mine.yaml").write_text(study + "\nseeds: 3")
    Path("params.yaml").write_text("tracked_evaluations: [mine]")
    project = Project.open()
    (plan,) = project.plans
    for row in plan.rows:
        steps.run_train_stage(project, "mine", row, IN_PROCESS)
    steps.run_evaluate_stage(project, "mine", IN_PROCESS)
    assert check_stored_metrics(plan.evaluation) == 3
    path = plan.evaluation / "policies.parquet"
    policies = pd.read_parquet(path)
    for metric in ["cvar"] if "FourRooms" in study else ["mean", "variance", "cvar"]:
        changed = policies.copy()
        changed.loc[2, metric] += 0.01 * (1 + abs(changed.loc[2, metric]))
        changed.to_parquet(path)
        with pytest.raises(ZooError, match="seed 2, does not give"):
            check_stored_metrics(plan.evaluation)


def test_the_lock_holds_nothing_that_depends_on_the_processor(monkeypatch):
    """A fresh clone writes again every output that git lacks, so those must be constant stamps."""
    monkeypatch.chdir(ROOT)
    stages = yaml.safe_load(Path("dvc.yaml").read_text())["stages"]
    default_stages = [stage for stage in stages.values() if "is-default" in stage.get("matrix", ())]
    outputs = [path for stage in default_stages for entry in stage["outs"] for path in entry]
    ignored = shell("git", "check-ignore", "--no-index", *outputs).stdout.split()
    assert set(ignored) == {".stamps/record", ".stamps/replay", ".stamps/register"}


def test_one_failure_that_only_the_replay_meets_is_no_mismatch(monkeypatch):
    Path("pipelines").mkdir()
    study = "tasks: [zoo/Execution-v0]\nseeds: 1\nsettings: {steps: 64}\nrows: {a: {agent: ppo}}"
    Path("pipelines/mine.yaml").write_text(study)
    Path("params.yaml").write_text("tracked_evaluations: [mine]")
    project = Project.open()
    steps.run_train_stage(project, "mine", "a", IN_PROCESS)
    steps.run_evaluate_stage(project, "mine", IN_PROCESS)
    run_episodes = evaluate.run_episodes

    def run_with_one_failure(*arguments):
        episodes = run_episodes(*arguments)
        episodes.returns[0] -= 1000
        return episodes

    monkeypatch.setattr(evaluate, "run_episodes", run_with_one_failure)
    *_, verdict = replay_sample(project.plans, IN_PROCESS)
    assert "another processor" in verdict

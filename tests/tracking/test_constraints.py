"""A policy whose constraint was not shown to hold is registered, but not as the champion."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from helpers import SMALL_PPO
from typer.testing import CliRunner

import zoo
from zoo.cli import app
from zoo.errors import InputError, TrainingError
from zoo.evaluation.config import EvaluationConfig
from zoo.policy import store as policies
from zoo.studies import register
from zoo.studies.plan import Plan
from zoo.studies.register import register_directory, register_study
from zoo.tracking import registry
from zoo.tracking.constraints import add_interval_checks, read_training_checks
from zoo.tracking.store import Store
from zoo.training.tracked import build_candidate

ALWAYS_FAILS = {"agent.max_failure": 0.2, "failure": "terminated"}  # CartPole, barely trained
STUDY = """\
tasks: [CartPole-v1]
seeds: 3
rows:
  limited: {agent: ppo, settings: {agent.max_failure: 0.2, failure: terminated}}
"""


def get_champion(name):
    return Store.open().client.get_registered_model(name).aliases.get("champion")


def get_tags(name, version):
    return Store.open().client.get_model_version(name, version).tags


def record_verdict(directory, holds):
    record = json.loads((directory / "run.json").read_text())
    record["limits"]["failure"] |= {"holds": holds, "upper_bound": 0.1 if holds else 0.3}
    (directory / "run.json").write_text(json.dumps(record))


def test_an_unmet_run_becomes_the_champion_only_when_asked(caplog, monkeypatch):
    monkeypatch.setattr(register, "EvaluationConfig", partial(EvaluationConfig, episodes=30))
    with pytest.raises(TrainingError, match="not shown to hold"):
        zoo.train("ppo", "CartPole-v1", SMALL_PPO | ALWAYS_FAILS, steps=512, out="unmet")
    assert register_directory(Path("unmet"), "cart") == ("cart", 1)
    assert get_champion("cart") is None
    assert get_tags("cart", 1)["constraints"] == "unmet"
    assert "failure<=0.2 is not shown (training" in get_tags("cart", 1)["constraints.evidence"]
    assert "--allow-unmet-constraints" in caplog.text

    shutil.copytree("unmet", "copy", ignore=shutil.ignore_patterns("run.json"))
    register_directory(Path("copy"), "without-record")
    assert get_champion("without-record") is None
    record_verdict(shutil.copytree("unmet", Path("edited")), holds=True)
    register_directory(Path("edited"), "refuted")
    assert get_champion("refuted") is None

    zoo.train("ppo", "CartPole-v1", SMALL_PPO, steps=256, out="unconstrained")
    register_directory(Path("unconstrained"), "cart")
    assert "constraints" not in get_tags("cart", 2)
    with pytest.raises(InputError, match="not as @champion"):
        register_directory(Path("unmet"), "cart", move=True)
    assert get_champion("cart") == 2
    arguments = "register unmet --name cart --move-champion --allow-unmet-constraints"
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert get_champion("cart") == 1


def test_a_study_needs_both_the_record_and_its_validation():
    Path("study.yaml").write_text(STUDY)
    plan = Plan.load(Path("study.yaml"), root=Path("out"))
    (cell,) = plan.cells
    directories = [plan.models / cell.get_policy_path(seed) for seed in cell.seeds]
    for seed, directory in enumerate(directories):
        with pytest.raises(TrainingError, match="not shown to hold"):
            zoo.train(
                "ppo", "CartPole-v1", SMALL_PPO | ALWAYS_FAILS, steps=256, seed=seed, out=directory
            )
        record_verdict(directory, holds=seed > 0)
    plan.evaluation.mkdir(parents=True)

    def register_validated(*upper_bounds):
        """Seed 0 has the best score, and seed 2 the worst."""
        table = pd.DataFrame({"failure_hi": upper_bounds, "score": [3.0, 2.0, 1.0]})
        table = table.assign(
            task=cell.task, row=cell.row, digest=[*map(policies.hash_policy, directories)]
        )
        table.to_parquet(plan.evaluation / "validation.parquet")
        ((name, _),) = register_study(plan, Store.open())
        return name

    name = register_validated(0.1, 0.3, 0.1)
    assert [get_tags(name, version)["constraints"] for version in (1, 2, 3)] == [
        "unmet",
        "unmet",
        "met",
    ]
    assert get_champion(name) == 3
    register_validated(0.1, 0.1, 0.1)
    assert get_champion(name) == 2
    register_validated(0.1, 0.3, float("nan"))
    assert get_champion(name) is None

    # Neither a lost evaluation nor registering one directory erases the study's verdict.
    (plan.evaluation / "validation.parquet").unlink()
    list(register_study(plan, Store.open()))
    candidate = replace(build_candidate(directories[1]), score=1.0)
    registry.register_policies(Store.open(), name, [candidate])
    assert get_champion(name) is None
    registry.register_policies(Store.open(), name, [candidate], allow_unmet=True)
    register_validated(0.1, 0.3, 0.1)
    assert get_champion(name) == 2


@pytest.mark.parametrize(
    ("has_record", "interval", "expected"),
    [
        (True, (0.0, 9.0), True),  # a few more episodes need not show it again
        (True, (6.0, 9.0), False),
        (False, (0.0, 9.0), False),
        (False, (0.0, 4.0), True),
        (False, None, False),
    ],
)
def test_further_episodes_refute_a_constraint_or_replace_a_record(has_record, interval, expected):
    record = {"limits": {"cost": {"limit": 5, "upper_bound": 4, "holds": True}}}
    checks = read_training_checks({"agent": {"max_cost": 5}}, record if has_record else {})
    metrics = {"cost_lo": interval[0], "cost_hi": interval[1]} if interval else {}
    checks = add_interval_checks(checks, metrics, "validation", required=False)
    assert {check.metric for check in checks} == {"cost"}
    assert all(check.holds for check in checks) == expected

"""Studies whose tasks are datasets."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import zoo
from zoo.errors import InputError
from zoo.pipeline import steps
from zoo.pipeline.project import Project
from zoo.pipeline.stages import write_stages
from zoo.studies.command import run_study
from zoo.studies.executor import Placement
from zoo.studies.plan import Plan
from zoo.studies.register import register_directory
from zoo.studies.report import format_study_table
from zoo.studies.tuning.tune import tune_study
from zoo.tracking.store import Store, import_mlflow

IN_PROCESS = Placement(workers=1)
SMALL_SETTINGS = {"steps": 16, "agent.hidden": [8]}
RECORDING_STUDY = f"""\
tasks:
  - {{env: zoo/TwoFlips-v0, record: {{policy: optimal, uniform: 0.5, episodes: 100}}}}
seeds: 2
settings: {SMALL_SETTINGS}
protocol: {{episodes: 20, alpha: 0.5}}
conditions: {{short: {{env.max_episode_steps: 1}}}}
rows:
  static: {{agent: iqn-static}}
  fewer: {{agent: iqn-static, seeds: 1}}
"""


def write_project(text):
    Path("pipelines").mkdir()
    Path("params.yaml").write_text("budget: default\n")
    Path("pipelines/mine.yaml").write_text(text)
    write_stages(Project.open())
    return yaml.safe_load(Path("dvc.yaml").read_text())["stages"]


def run_stages(trained, *rows):
    """Run the stages up to the training of `rows`, and return the runs that were trained."""
    trained.clear()
    steps.run_record_stage(Project.open(), IN_PROCESS)
    list(steps.write_fingerprints(Project.open()))
    for row in rows:
        steps.run_train_stage(Project.open(), "mine", row, IN_PROCESS)
    return sorted(trained)


def increment_first_reward(path):
    is_parquet = path.endswith("parquet")
    table = pd.read_parquet(path) if is_parquet else pd.read_csv(path)
    table.loc[0, "reward"] += 1
    if is_parquet:
        table.to_parquet(path)
    else:
        table.to_csv(path, index=False)


def test_each_seed_trains_on_its_own_dataset(trained):
    stages = write_project(RECORDING_STUDY)
    directory = "recorded/mine/TwoFlips-v0"
    assert not Path("recorded").exists()
    # The bytes of a dataset depend on the processor, so only the fingerprint represents it.
    assert stages["train-mine-static"]["deps"] == [".fingerprints/mine/train-static.json"]
    assert ".stamps/record" in stages["fingerprint"]["deps"]
    assert run_stages(trained, "static", "fewer") == [("fewer", 0), ("static", 0), ("static", 1)]
    datasets = [zoo.Task(f"{directory}/seed-{seed}.parquet").log for seed in (0, 1)]
    policies = [zoo.load_policy(f"models/mine/TwoFlips-v0/static/seed-{seed}") for seed in (0, 1)]
    assert [policy.origin["trained_on"]["digest"] for policy in policies] == [
        dataset.digest for dataset in datasets
    ]
    assert datasets[0].digest != datasets[1].digest

    steps.run_evaluate_stage(Project.open(), "mine", IN_PROCESS)
    plan = Project.open().load_plan("mine")
    metrics = pd.read_parquet(plan.evaluation / "policies.parquet").query("condition == ''")
    assert metrics["row"].tolist() == ["logging-policy"] * 2 + ["static"] * 2 + ["fewer"]
    assert metrics["mean"][:2].tolist() == pytest.approx(
        [dataset.returns.mean() for dataset in datasets]
    )
    exact = [zoo.evaluate(policy, "zoo/TwoFlips-v0", alpha=0.5).cvar for policy in policies]
    assert metrics["cvar"][2:4].tolist() == pytest.approx(exact)
    table = format_study_table(plan)
    assert "CVaR gap closed" in table
    assert "1 or 2 seeds" in table

    before = {path: path.read_bytes() for path in Path(".fingerprints").rglob("*.json")}
    shutil.rmtree("recorded")  # as in a fresh clone
    assert run_stages(trained, "static", "fewer") == []
    assert {path: path.read_bytes() for path in before} == before

    increment_first_reward(f"{directory}/seed-1.parquet")
    assert run_stages(trained, "static", "fewer") == [("static", 1)]
    Path("pipelines/mine.yaml").write_text(RECORDING_STUDY.replace("uniform: 0.5", "uniform: 0.6"))
    with pytest.raises(InputError, match=r"seed-1\.parquet was edited"):
        run_stages(trained)
    Path(f"{directory}/seed-1.parquet").unlink()
    assert run_stages(trained, "static") == [("static", 0), ("static", 1)]


def test_a_users_dataset_retrains_when_its_content_changes(trained):
    text = f"""\
tasks: [{{env: visits.csv, simulator: zoo/TwoFlips-v0}}]
seeds: 1
settings: {SMALL_SETTINGS}
rows: {{static: {{agent: iqn-static}}}}"""
    stages = write_project(text)
    for name in "fingerprint", "train-mine-static", "evaluate-mine":
        assert "visits.csv" in stages[name]["deps"]
    with pytest.raises(InputError, match=r"row static: the log visits\.csv is missing"):
        run_stages(trained)
    zoo.record("optimal", "zoo/TwoFlips-v0", episodes=100, uniform=0.5, out="visits.csv")
    assert run_stages(trained, "static") == [("static", 0)]
    zoo.train("iqn-static", "visits.csv", SMALL_SETTINGS, out="single")

    pd.read_csv("visits.csv").sample(frac=1, random_state=0).to_csv("visits.csv", index=False)
    assert run_stages(trained, "static") == []
    zoo.train("iqn-static", "visits.csv", SMALL_SETTINGS, out="single")
    increment_first_reward("visits.csv")
    assert run_stages(trained, "static") == [("static", 0)]
    with pytest.raises(InputError, match=r"an earlier content of the log visits\.csv"):
        zoo.train("iqn-static", "visits.csv", SMALL_SETTINGS, out="single")


def test_without_a_simulator_policies_are_estimated_or_get_no_estimate(load):
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=600)
    rewards = rng.normal(actions, 0.1)
    columns = {"episode": range(600), "obs": 0.0, "action": actions, "reward": rewards}
    pd.DataFrame(columns).to_csv("doses.csv", index=False)
    Path("rules.py").write_text("def high(observation): return 1\ndef new(observation): return 2")
    text = f"""\
tasks: [{{env: doses.csv, settings: {{log.choices: 3}}}}]
seeds: 2
rows:
  high: {{policy: "rules:high"}}
  new: {{policy: "rules:new"}}
  static: {{agent: iqn-static, settings: {SMALL_SETTINGS}}}
claims: [{{says: Better, of: cvar, lower: logging-policy, higher: new}}]"""
    markdown = run_study(load(text), IN_PROCESS)
    table = pd.read_csv("out/reports/tables/mine.csv").set_index("agent")
    assert table["seeds"].to_dict() == {"logging-policy": 1, "high": 1, "new": 1, "static": 2}
    assert table.loc["logging-policy", "mean"] == pytest.approx(rewards.mean(), 1e-4)
    assert table.loc["high", "mean"] == pytest.approx(1, abs=0.05)
    assert table.loc["new", ["mean", "variance", "cvar"]].isna().all()
    assert "| new | no figure |" in markdown.replace("|  |", "|")
    assert "new on doses has no figure" in markdown
    assert "| no figure |\n" in Path("out/reports/README.md").read_text()

    # The seeds share one dataset, so averaging them does not narrow the interval.
    seeds = pd.read_parquet("out/evaluations/mine/policies.parquet").query("row == 'static'")
    width = (seeds["mean_hi"] - seeds["mean_lo"]).mean()
    assert table.loc["static", "mean_hi"] - table.loc["static", "mean_lo"] >= 0.999 * width


def test_a_model_from_a_dataset_serves_without_it():
    Path("data").mkdir()
    zoo.record("optimal", "zoo/TwoFlips-v0", episodes=100, uniform=0.5, out="data/visits.csv")
    policy = zoo.train("iqn-static", "data/visits.csv", SMALL_SETTINGS, out="policy")
    observation = zoo.Task("data/visits.csv").log.observations[0]
    shutil.rmtree("data")
    assert register_directory(Path("policy")) == ("iqn-static-visits", 1)
    version = Store.open().client.get_model_version("iqn-static-visits", 1)
    model = import_mlflow().pyfunc.load_model(version.source)
    assert model.predict([observation])["action"][0] == policy.act(observation)
    (archive,) = Path("mlruns").rglob("code.zip")
    file_names = {path.name for path in archive.parent.rglob("*")}
    assert file_names == {"code.zip", "policy", "policy.json", "weights.safetensors"}
    assert not [name for name in zipfile.ZipFile(archive).namelist() if "logs/read" in name]


def test_tuning_records_datasets_for_its_own_seeds():
    search = "static: {agent: iqn-static, search: {agent.learning_rate: [0.001]}}"
    text = RECORDING_STUDY.replace("static: {agent: iqn-static}", search)
    Path("mine.yaml").write_text(text + "tuning: {trials: 1, seeds: [7], episodes: 10}")
    (score,) = tune_study(Plan.load(Path("mine.yaml"), root=Path("out")), IN_PROCESS)["score"]
    policy = zoo.load_policy("out/trials/TwoFlips-v0/static/0/seed-7")
    assert policy.origin["task"]["env"] == "out/recorded/mine/TwoFlips-v0/seed-7.parquet"
    assert score == pytest.approx(zoo.evaluate(policy, "zoo/TwoFlips-v0", alpha=0.5).cvar)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("{env: CartPole-v1, simulator: CartPole-v1}", "simulator must be an environment"),
        ("{env: a.csv, record: {policy: optimal, episodes: 9}}", "record needs an environment"),
        ("{env: a.csv, simulator: CartPole-v1}", "row a: the log's observations are in"),
        ("{env: CartPole-v1, record: {policy: optimal, episodes: 9}}", "record of CartPole-v1"),
    ],
)
def test_a_dataset_that_cannot_be_evaluated_is_rejected_before_training(
    load, trained, task, message
):
    zoo.record("optimal", "zoo/TwoFlips-v0", episodes=20, uniform=0.5, out="a.csv")
    with pytest.raises(InputError, match=message):
        run_study(
            load(f"tasks: [{task}]\nseeds: 1\nrows: {{a: {{agent: iqn-static}}}}"), IN_PROCESS
        )
    assert trained == []


def test_recording_removes_the_temporary_directory_of_a_killed_run():
    write_project(RECORDING_STUDY)
    directory = Path("recorded/mine/TwoFlips-v0")
    (directory / ".k3x_9a1b.partial").mkdir(parents=True)
    (directory / ".k3x_9a1b.partial/seed-0.parquet").touch()
    steps.run_record_stage(Project.open(), IN_PROCESS)
    assert not list(directory.glob(".*.partial"))
    assert (directory / "seed-0.parquet").exists()

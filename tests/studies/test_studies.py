import shutil
from pathlib import Path

import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import ROOT, edit

import zoo
from zoo import output_manifest
from zoo.errors import InputError, TrainingError
from zoo.studies import constraints, executor, jobs
from zoo.studies.command import run_study
from zoo.studies.evaluate import evaluate_study
from zoo.studies.executor import Placement
from zoo.studies.plan import Plan
from zoo.studies.train import train_rows
from zoo.training.resolve import resolve_run

IN_PROCESS = Placement(workers=1)
STUDY = """\
title: <b>Café</b> & 50% $x$
tasks: [zoo/Maintenance-v0]
seeds: 2
settings:
  steps: 2048
  agent: {learning_rate: 0.0001, hidden: [8]}
rows:
  ppo: {agent: ppo}
  my_iqn: {agent: iqn}
claims:
  - {says: <i>Some</i> variance, of: variance, lower: my_iqn, higher: ppo, share: 1e-9}
"""
SMALL_STUDY = """\
tasks: [zoo/TwoFlips-v0]
seeds: 2
protocol: {episodes: 20}
rows:
  ac: {agent: ac, settings: {episodes: 20, data.blocks: 2}}
  ppo: {agent: ppo, settings: {steps: 64, agent.hidden: [4], data: {num_envs: 4, rollout_steps: 8}}}
"""
SHOP_MODULE = """\
import gymnasium

class Shop(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fine=0):
        self.fine = fine

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1.0 + action * (2 - self.fine), True, False, {}

def bold(observation):
    return 1
"""


def read_files(directory, pattern="*"):
    paths = filter(Path.is_file, Path(directory).rglob(pattern))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def read_weights(out):
    return read_files(Path(out, "models"), "*.safetensors")


def read_table(name, out="out"):
    return pd.read_parquet(f"{out}/evaluations/mine/{name}.parquet")


def test_a_cluster_gives_identical_weights_and_names_are_escaped(load):
    run_study(load(STUDY, out="one"), IN_PROCESS)
    page = Path("one/reports/index.html").read_text()
    latex = Path("one/reports/tables/mine.tex").read_text()
    assert "&lt;i&gt;Some&lt;/i&gt; variance" in page
    assert "&lt;b&gt;Café&lt;/b&gt; &amp; 50%" in page
    assert r"my\_iqn" in latex
    assert 'src="http' not in page
    table = pd.read_csv("one/reports/tables/mine.csv")
    assert table["agent"].tolist() == ["ppo", "my_iqn"]
    assert (table["cvar_gap"] > 0).all()
    with pytest.raises(InputError, match=r"other settings \(steps=2048, not 99"):
        run_study(load(STUDY, out="one", steps=99), IN_PROCESS)

    with (
        LocalCluster(
            host="127.0.0.1",
            n_workers=1,  # Its supervisor replaces it after it exits.
            threads_per_worker=1,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        killed_worker = next(iter(client.scheduler_info()["workers"]))

        def exit_in_first_job(dask_worker):
            import os
            import threading
            import time

            def exit_when_busy():
                while not dask_worker.state.executing_count:
                    time.sleep(0.01)
                os._exit(9)

            threading.Thread(target=exit_when_busy, daemon=True).start()

        client.run(exit_in_first_job, workers=[killed_worker])
        plan = load(STUDY, out="cluster")
        train_rows(plan, plan.rows, Placement(cluster=cluster.scheduler_address))
        assert killed_worker not in client.scheduler_info()["workers"]
    assert len(read_weights("one")) == 4
    assert read_weights("cluster") == read_weights("one")


def test_more_seeds_or_another_alpha_train_only_what_is_new(load, trained):
    def train_study(out="out", **changes):
        trained.clear()
        plan = load(SMALL_STUDY, out, **changes)
        train_rows(plan, plan.rows, IN_PROCESS)
        evaluate_study(plan, IN_PROCESS)
        return sorted(trained)

    assert len(train_study()) == 4
    assert train_study(seeds=3) == [("ac", 2), ("ppo", 2)]
    train_study("at-once", seeds=3)
    assert read_weights("out") == read_weights("at-once")
    for name in "policies", "curves", "validation":
        assert read_table(name).equals(read_table(name, "at-once"))

    assert train_study(seeds=[1], protocol={"alpha": 0.5}, validation_episodes=40) == []
    assert set(read_table("curves")["seed"]) == {1}
    (record,) = read_table("validation").to_dict("records")
    assert (record["row"], record["objective"], record["episodes"]) == ("ppo", "cvar:0.5", 40)
    exact = zoo.evaluate("out/models/mine/TwoFlips-v0/ppo/seed-1", alpha=0.5)
    assert record["score"] == pytest.approx(exact.cvar)
    assert train_study(seeds=3) == []


def test_fixed_policies_are_evaluated_under_each_condition(load, trained, restart):
    Path("shop.py").write_text(SHOP_MODULE)
    Path("prices.csv").write_text("1")
    zoo.train("ac", "shop:Shop", episodes=20, out="present")
    text = """\
tasks: [{env: "shop:Shop", evaluation: {failure: "return_below:0"}}]
seeds: 2
inputs: [prices.csv]
protocol: {episodes: 20}
conditions: {fined: {env.fine: 5}}
rows:
  bold: {policy: "shop:bold"}
  present: {policy: present}
  ac: {agent: ac, settings: {episodes: 20}}
claims:
  - {says: Fewer failures, of: failure, lower: ac, higher: bold, condition: fined}
"""
    run_study(load(text), IN_PROCESS)
    assert trained == [("ac", 0), ("ac", 1)]
    table = read_table("policies").groupby(["row", "condition"], sort=False)
    averages = table[["mean", "failure", "fixed"]].mean()
    assert averages.index.tolist() == [
        (row, condition) for row in ("bold", "present", "ac") for condition in ("", "fined")
    ]
    assert averages.loc["bold"].to_numpy().tolist() == [[3, 0, 1], [-2, 1, 1]]
    assert set(table.size()) == {2}
    assert "failure" not in zoo.load_policy("out/models/mine/Shop/ac/seeds").origin["task"]

    for file, old, new in ("prices.csv", "1", "2"), ("shop.py", "1.0 +", "2.0 +"):
        edit(file, old, new)
        restart()
        with pytest.raises(InputError, match=f"other code or data: .*{Path(file).stem}"):
            run_study(load(text), IN_PROCESS)
        edit(file, new, old)


def test_rows_have_their_own_tasks_objectives_and_constraints(load):
    text = """\
tasks: [zoo/TwoFlips-v0, {env: zoo/Maintenance-v0, episodes: 30}]
seeds: 1
protocol: {episodes: 20}
settings: {steps: 64, agent.hidden: [4], data: {num_envs: 4, rollout_steps: 8}}
rows:
  ppo: {agent: ppo}
  entropic: {agent: ppo, only: [TwoFlips-v0], settings: {agent.objective: "entropic:1"}}
  limited: {agent: ppo, only: [Maintenance-v0], settings: {agent.max_failure: 0.03}}
"""
    plan = load(text)
    train_rows(plan, plan.rows, IN_PROCESS)
    evaluate_study(plan, IN_PROCESS)
    assert read_table("validation")["objective"].tolist() == ["mean", "entropic:1", "mean", "mean"]
    policies = read_table("policies")
    assert policies["episodes"].tolist() == [20, 20, 30, 30]
    exact = zoo.evaluate("out/models/mine/TwoFlips-v0/entropic/seed-0")
    assert policies["objective_value"][1] == pytest.approx(exact.measure("entropic:1"))
    maintenance = policies[2:]
    assert maintenance["keeps_limits"].tolist() == (maintenance["failure"] <= 0.03).tolist()
    assert maintenance["mean_share"].tolist() == pytest.approx(
        list(maintenance["mean"] / 45.2169), 1e-5
    )

    keys = {"task": "Maintenance-v0", "row": "limited", "point": None, "score": [3.0, 2.0, 1.0]}
    for failure, margin, champion in (
        ([0.04, 0.025, 0.01], 0.01, 2),
        ([0.04, 0.025, 0.01], 0.1, 1),
        ([0.06, 0.04, 0.05], 0.0, 1),
    ):
        seeds = pd.DataFrame(keys | {"failure": failure})
        seeds["failure_hi"] = seeds["failure"] + margin
        assert constraints.rank_by_constraints(seeds, plan)["score"].idxmax() == champion


def test_the_users_files_are_never_changed(load, trained):
    text = SMALL_STUDY.partition("  ppo")[0]
    user_files = [
        "reports/figures/mine/sketch.png",
        "evaluations/mine/notes.txt",
        "reports/README.md",
        "models/mine/TwoFlips-v0/ac/notes.txt",
    ]
    for path in map(Path, user_files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    with pytest.raises(InputError, match=r"reports/README\.md was not written by this command"):
        run_study(load(text, "."), IN_PROCESS)
    assert trained == []

    Path(user_files.pop(2)).rename("reports/about.md")
    run_study(load(text, "."), IN_PROCESS)
    assert {Path(path).read_text() for path in user_files} == {"mine"}
    edit("reports/tables/mine.tex", "ac", "ours")
    before = read_files("reports")
    with pytest.raises(InputError, match=r"mine\.tex was edited"):
        run_study(load(text, ".", seeds=3), IN_PROCESS)
    assert read_files("reports") == before


def test_two_commands_never_share_a_directory(load, monkeypatch):
    monkeypatch.setattr(output_manifest, "LOCK_TIMEOUT_SECONDS", 0)
    with output_manifest.lock_directory(Path("out")):
        with pytest.raises(InputError, match="out is in use"):
            run_study(load(SMALL_STUDY), IN_PROCESS)
        with pytest.raises(InputError, match="out is in use"):
            zoo.train("ac", "zoo/TwoFlips-v0", out="out")
    assert not Path("out").exists()


def test_a_study_directory_of_release_0_2_0_is_resumed(trained):
    old = Path(__file__).parent / "release_0_2_0"
    shutil.copytree(old / "study", "out")
    edit("out/reports/README.md", "# Results", "# My results")
    run_study(Plan.load(old / "old.yaml", root=Path("out"), overrides={"seeds": 3}), IN_PROCESS)
    assert trained == [("ac", 2), ("ppo", 2)]
    assert len(pd.read_parquet("out/evaluations/old/policies.parquet")) == 6
    for row, seed in ("ac/seeds", 1), ("ppo/seed-1", None):
        before, after = (
            zoo.load_policy(f"{root}/models/old/TwoFlips-v0/{row}", seed=seed).tensors()
            for root in (old / "study", "out")
        )
        assert all((before[name] == after[name]).all() for name in before)
    assert "My results" in Path("out/.staging/.from-0.2.0/reports/README.md").read_text()


def test_a_failed_row_keeps_the_old_results_and_its_finished_seeds(load, trained):
    text = "tasks: [zoo/FourRooms-v0]\nseeds: 2\n"
    text += "rows: {ac: {agent: ac, sweep: {agent.value_step: [0.5, 0.1]}}}"
    run_study(load(text, episodes=20), IN_PROCESS)
    before = read_weights("out")
    assert pd.read_csv("out/reports/tables/mine.csv")["value_step"].tolist() == [0.5, 0.1]
    with pytest.raises(TrainingError, match="value_step"):
        train_rows(load(text.replace("0.1", "30"), episodes=200), ["ac"], IN_PROCESS)
    assert read_weights("out") == before
    trained.clear()
    train_rows(load(text.replace(", 0.1", ""), episodes=200), ["ac"], IN_PROCESS)
    assert trained == []
    assert read_weights("out") != before


def test_each_gpu_gets_one_worker(monkeypatch):
    monkeypatch.setattr(executor, "count_gpus", lambda: 2)
    with pytest.raises(InputError, match="--gpus is 3, but this machine shows 2"):
        Placement(gpus=3)

    def assign_device(env, placement):
        job = jobs.TrainingJob("", resolve_run("ppo", env), Path())
        (job,), placement = jobs.assign_devices([job], placement)
        return job.spec.trainer["accelerator"], placement.gpus

    assert assign_device("Camera-v0", Placement()) == ("cuda", 2)
    assert assign_device("CartPole-v1", Placement()) == ("cpu", 0)
    assert assign_device("CartPole-v1", Placement(gpus=1)) == ("cuda", 1)


def test_omp_num_threads_limits_the_workers(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    processed = []
    list(executor.map_on_processes(processed.append, [1, 2, 3], "", Placement()))
    assert processed == [1, 2, 3]  # No other process ran them.


def test_the_direct_estimator_is_robust_to_noisy_values():
    changes = {"seeds": 3, "tuning_seeds": [9], "episodes": 1000}
    run_study(
        Plan.load(ROOT / "pipelines/estimators.yaml", root=Path("out"), overrides=changes),
        IN_PROCESS,
    )
    table = pd.read_csv("out/reports/tables/estimators.csv").set_index(["condition", "agent"])
    noisy = table.loc["noisy-values"]
    assert noisy.loc["direct", "error"] < noisy.loc["indirect", "error"]
    assert noisy.loc["direct", "negative"] == 0 < noisy.loc["indirect", "negative"]

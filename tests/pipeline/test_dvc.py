"""The pipeline through real DVC and MLflow."""

import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import yaml
from helpers import ROOT, edit, shell, unload_modules

import zoo
from zoo.errors import InputError
from zoo.pipeline import steps
from zoo.pipeline.project import Project
from zoo.pipeline.stages import HEADER, build_pipeline, write_stages
from zoo.studies.executor import Placement
from zoo.studies.report import format_study_table
from zoo.tracking.store import Store

IN_PROCESS = Placement(workers=1)
SMALL_STUDY = "tasks: [zoo/TwoFlips-v0]\nseeds: 1\nsettings: {episodes: 4}\n"


@pytest.fixture(autouse=True)
def _set_environment_variables(monkeypatch):
    for name in "AUTHOR", "COMMITTER":
        monkeypatch.setenv(f"GIT_{name}_NAME", "test")
        monkeypatch.setenv(f"GIT_{name}_EMAIL", "test@example.invalid")
    monkeypatch.setenv("ZOO_WORKERS", "1")  # Each worker spends seconds on imports.
    # Without bytecode files, each stage would compile riskzoo.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture(autouse=True)
def _unload_user_code(tmp_path):
    """Unload the modules and environments that a test imported from its project."""
    initial_env_ids = set(gymnasium.registry)
    yield
    unload_modules(tmp_path, initial_env_ids)


def list_run_stages(process):
    return re.findall(r"Running stage '([^@']*)", process.stdout)


def list_changed_training_stages(directory="."):
    changed = json.loads(shell("dvc", "status", "--json", cwd=directory).stdout)
    return {name.partition("@")[0] for name in changed if name.startswith("train")}


def find_stale_training_stages(*dvc_command):
    """Run the fingerprint stage, and return the training stages that `dvc repro` would run."""
    shell("dvc", *dvc_command, "fingerprint")
    return list_changed_training_stages()


def commit_all():
    """Commit the working tree, and return the commit's hash."""
    shell("git", "add", ".")
    shell("git", "commit", "-m", "Update the project")
    return shell("git", "rev-parse", "HEAD").stdout


def count_runs(store, experiment):
    return len(store.client.search_runs([store.ensure_project_experiment(experiment)]))


def write_project(**studies):
    Path("pipelines").mkdir(exist_ok=True)
    Path("params.yaml").write_text("budget: default\n")
    for name, text in studies.items():
        Path("pipelines", f"{name}.yaml").write_text(text)
    return Project.open()


def test_the_tracked_stages_are_current(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert yaml.safe_load(Path("dvc.yaml").read_text()) == build_pipeline(Project.open())
    assert all(plan.rows for plan in Project("smoke").plans)


def test_every_row_gets_a_stage_of_its_own():
    rows = "rows: {big-ac: {agent: ac}, p=1: {agent: ac}, p_1: {agent: ac}}"
    project = write_project(
        **{"rooms": SMALL_STUDY + rows, "rooms-big": SMALL_STUDY + "rows: {ac: {agent: ac}}"}
    )
    commands = [stage["cmd"] for stage in build_pipeline(project)["stages"].values()]
    assert len({command for command in commands if "train" in command}) == 4


def test_a_policy_that_another_study_trains_is_a_dependency():
    teacher_path = "models/one/TwoFlips-v0/ac/seeds"
    rows = f"""rows:
  student: {{agent: offpolicy-ac, settings: {{agent.behaviour: {teacher_path}}}}}
  teacher: {{policy: {teacher_path}}}"""
    write_stages(write_project(one=SMALL_STUDY + "rows: {ac: {agent: ac}}", two=SMALL_STUDY + rows))
    stages = yaml.safe_load(Path("dvc.yaml").read_text())["stages"]
    assert teacher_path in stages["train-two-student"]["deps"]
    assert teacher_path in stages["evaluate-two"]["deps"]
    assert "to train: two student" in steps.write_fingerprints(Project.open())


def test_a_dvc_yaml_with_the_users_edits_is_not_replaced():
    write_project(one=SMALL_STUDY + "rows: {ac: {agent: ac}}")
    Path("dvc.yaml").write_text(HEADER + "stages: {report: {cmd: zoo stage page}}")
    assert write_stages(Project.open())  # Release 0.2.0 wrote this format.
    edit("dvc.yaml", "zoo stage page", "zoo stage page && ./publish")
    for text in Path("dvc.yaml").read_text(), "stages: {mine: {cmd: make}}":
        Path("dvc.yaml").write_text(text)
        with pytest.raises(InputError, match="edited or written by hand"):
            write_stages(Project.open())
        assert Path("dvc.yaml").read_text() == text


def test_a_fingerprint_changes_with_a_file_that_the_environment_read_and_not_with_the_training():
    Path("fees.py").write_text(
        "import gymnasium\nclass Fee(gymnasium.RewardWrapper):\n"
        "    def reward(self, reward): return reward - float(open('fe' + 'e.txt').read())"
    )
    Path("fee.txt").write_text("1")
    write_stages(
        write_project(
            one=SMALL_STUDY + "rows: {ac: {agent: ac, settings: {wrappers: ['fees:Fee']}}}"
        )
    )

    def update_fingerprints():
        list(steps.write_fingerprints(Project.open()))
        stages = "train-ac", "evaluate"
        return [Path(f".fingerprints/one/{stage}.json").read_text() for stage in stages]

    history = []
    for fee in "1", "2", "1":
        Path("fee.txt").write_text(fee)
        before = update_fingerprints()
        steps.run_train_stage(Project.open(), "one", "ac", IN_PROCESS)
        steps.run_evaluate_stage(Project.open(), "one", IN_PROCESS)
        assert update_fingerprints() == before
        history += before
    assert len(set(history)) == 6


DOTTED_STUDY = (
    SMALL_STUDY
    + """\
description: Costs in ${currency}
rows:
  psi-0.1: {agent: vpac, settings: {agent.psi: 0.1, agent.actor_step: 0.5}}
  swept: {agent: vpac, sweep: {agent.psi: [0.1]}}
"""
)


def test_an_experiment_changes_a_study_with_dotted_keys():
    write_stages(write_project(one=DOTTED_STUDY))
    shell("git", "init")
    shell("dvc", "init")
    commit_all()
    changes = "psi-0.1.settings.agent.psi=0.2", "swept.sweep.agent.psi=[0.3,0.4]"
    options = [f"--set-param=+studies.one.rows.{change}" for change in changes]
    shell("dvc", "exp", "run", *options, "fingerprint")
    (plan,) = Project.open().plans
    assert [cell.spec.agent.psi for cell in plan.cells] == [0.2, 0.3, 0.4]
    assert plan.cells[0].spec.agent.actor_step == 0.5
    assert plan.study.description == "Costs in ${currency}"


def test_a_nested_key_beside_its_dotted_form_is_rejected_with_the_nested_form():
    text = DOTTED_STUDY.replace("agent.actor_step: 0.5", "agent: {psi: 0.2}")  # as DVC appends it
    with pytest.raises(InputError, match=r"keep only its nested form, agent: \{psi: 0\.2\}"):
        list(write_project(one=text).plans[0].cells)


def test_a_stage_detects_whether_dvc_was_forced():
    Path("stage.py").write_text(
        "from zoo.pipeline.forcing import is_forced\nprint('forced:', is_forced())"
    )
    Path("dvc.yaml").write_text("stages: {check: {cmd: python stage.py, deps: [stage.py]}}")
    shell("dvc", "init", "--no-scm")
    program = "from dvc.repo import Repo; Repo().reproduce(); Repo().reproduce(force=True)"
    output = shell(sys.executable, "-c", program).stdout + shell("dvc", "repro", "-f").stdout
    assert re.findall(r"forced: (\w+)", output) == ["False", "True", "True"]


def test_another_budget_runs_as_an_experiment_in_a_checkout(monkeypatch, tmp_path):
    (tmp_path / "a project").mkdir()
    monkeypatch.chdir(tmp_path / "a project")  # DVC's --temp fails on a non-ASCII path.
    shutil.copytree(ROOT / "zoo", "zoo", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ".gitignore", ".dvcignore":
        shutil.copy(ROOT / name, name)
    # One row, since each stage spends seconds on imports.
    study = yaml.safe_load((ROOT / "pipelines/mujoco.yaml").read_text())
    study |= {"rows": {"ppo-vpac": study["rows"]["ppo-vpac"]}, "baseline": None, "claims": []}
    study["budgets"] = {"smoke": study["budgets"]["smoke"] | {"seeds": 1}}
    write_project(mujoco=yaml.safe_dump(study))
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    shell("git", "init")
    shell("dvc", "init")
    shutil.copy(ROOT / ".dvc/config", ".dvc")
    write_stages(Project.open())
    commit_all()
    store = Store.open()

    shell("dvc", "exp", "run", "--temp", "-n", "a", "-S", "budget=smoke")
    shell("dvc", "exp", "apply", "a")
    assert not Path("models").exists()
    assert len(pd.read_csv("budgets/smoke/reports/tables/mujoco.csv")) == 3 * 2  # calm and noisy
    assert count_runs(store, "mujoco") == 3
    assert not store.client.search_model_versions()

    user_file = Path("budgets/smoke/reports/figures/mujoco/mine.txt")
    user_file.write_text("mine")
    process = shell("dvc", "repro", "report-mujoco-smoke")
    assert list_run_stages(process) == ["report-mujoco-smoke"]
    assert "WARNING" not in process.stdout + process.stderr
    assert user_file.exists()

    for path in Path("zoo").rglob("*.py"):
        path.write_text(path.read_text() + "\nUNUSED = 1\n")
    assert find_stale_training_stages("repro") == set()
    edit("zoo/agents/ppo/__init__.py", "behavior_version = ", "behavior_version = 1 + ")
    assert find_stale_training_stages("repro") == {"train-mujoco-ppo-vpac-smoke"}


def test_a_forced_stage_retrains_and_a_budget_names_its_models(monkeypatch):
    study = """\
tasks: [Hopper-v5]
seeds: 2
settings: {steps: 64, agent.hidden: [4], data: {num_envs: 4, rollout_steps: 8}}
protocol: {episodes: 4}
rows: {ppo: {agent: ppo}}
budgets: {smoke: {}}
"""
    write_project(one=study)
    project = Project("smoke")
    steps.run_train_stage(project, "one", "ppo", Placement(workers=2))
    weights = {path: path.read_bytes() for path in Path("budgets").rglob("*.safetensors")}
    assert len(weights) == 2
    monkeypatch.setattr(steps, "is_forced", lambda: True)
    steps.run_train_stage(project, "one", "ppo", IN_PROCESS)
    store = Store.open()
    assert count_runs(store, "one") == 2 * 2
    assert {path: path.read_bytes() for path in weights} == weights
    steps.run_evaluate_stage(project, "one", IN_PROCESS)
    assert list(steps.register_project(project)) == ["registered ppo-hopper-v5-smoke: 2 new"]
    assert store.client.get_model_version_by_alias("ppo-hopper-v5-smoke", "champion")


def test_the_example_agent_is_trained_and_loads_from_the_registry():
    shutil.copytree(ROOT / "examples" / "policy_gradient", ".", dirs_exist_ok=True)
    edit("pipelines/own_agent.yaml", "seeds: 5", "seeds: 1")
    edit("pipelines/own_agent.yaml", "steps: 500_000", "steps: 4096")
    edit("pipelines/own_agent.yaml", "baseline: ppo\nrows:\n  ppo: {agent: ppo}", "rows:")
    project = write_project()
    write_stages(project)
    assert "to train: own_agent cvar-pg" in steps.write_fingerprints(project)
    steps.run_train_stage(project, "own_agent", "cvar-pg", IN_PROCESS)
    steps.run_evaluate_stage(project, "own_agent", IN_PROCESS)
    assert "| cvar-pg |" in format_study_table(project.plans[0])
    list(steps.register_project(project))
    Path("cvar_pg.py").unlink()  # The class must come from the registry.
    del sys.modules["cvar_pg"]
    registered = zoo.load_policy("models:/cvar-pg-execution-v0@champion", trusted=True)
    stored = safetensors.numpy.load_file(
        "models/own_agent/Execution-v0/cvar-pg/seed-0/weights.safetensors"
    )
    np.testing.assert_equal(registered.tensors(), stored)
    assert registered.memory_size == 1


def test_the_example_study_runs_from_a_wheel(monkeypatch, tmp_path):
    shell(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site-packages")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    shell("zoo", "init", ".", "--study", "four_rooms")
    assert "analytics = false" in Path(".dvc/config").read_text()
    shutil.rmtree("pipelines")
    shutil.copytree(ROOT / "examples" / "inventory", ".", dirs_exist_ok=True)
    edit("pipelines/inventory.yaml", "seeds: 5", "seeds: 1")
    edit("pipelines/inventory.yaml", "steps: 150_000", "steps: 512")
    shell("zoo", "pipeline")
    commit = commit_all()
    # The stage of this row then finds a valid run, and does not spend seconds on imports.
    steps.run_train_stage(Project.open(), "inventory", "ppo-vpac", IN_PROCESS)
    shell("dvc", "repro")
    assert pd.read_csv("reports/tables/inventory.csv")["agent"].tolist() == ["ppo-vpac", "downside"]
    assert re.search(f"Trained at .*{commit[:7]}", Path("reports/README.md").read_text())
    store = Store.open()
    assert count_runs(store, "inventory") == 2
    assert len(store.client.search_model_versions()) == 2
    assert "downside.variance" in shell("dvc", "metrics", "diff").stdout
    assert "downside" in shell("dvc", "plots", "show", "--json").stdout

    commit_all()
    shell("dvc", "remote", "add", "--local", "-d", "storage", tmp_path / "remote")
    shell("dvc", "push")
    clone = tmp_path / "clone"
    shell("git", "clone", ".", clone)
    shutil.copy(".dvc/config.local", clone / ".dvc")
    assert not (clone / "models").exists()
    shell("dvc", "pull", cwd=clone)
    paths = [path for path in Path("models").rglob("*") if path.is_file()]
    assert len(paths) > 8
    assert all((clone / path).read_bytes() == path.read_bytes() for path in paths)
    assert list_changed_training_stages(clone) == set()

    change = "pipelines/inventory.yaml:rows.downside.settings.agent.psi=1"
    assert find_stale_training_stages("exp", "run", "-S", change) == {"train-inventory-downside"}
    edit("shop.py", "2 * steps.delta", "3 * steps.delta")
    stale_stages = find_stale_training_stages("repro")
    assert stale_stages == {"train-inventory-ppo-vpac", "train-inventory-downside"}

"""Which code a stored policy can run. Each test module or call here only creates MARKER."""

import importlib
import inspect
import json
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import ROOT
from typer.testing import CliRunner

import zoo
from zoo.agents.quantile.policy import QuantilePolicy
from zoo.cli import app
from zoo.errors import InputError
from zoo.evaluation.loading import resolve_task
from zoo.policy.base import Policy
from zoo.policy.manifest import BUILT_IN_CLASSES
from zoo.policy.store import save_policy
from zoo.tracking.loading import load_initial_policy
from zoo.training.resolve import resolve_run

MARKER = Path("marker")
MODULE_SOURCE = """
from os import mkdir
import os

import gymnasium
import torch
from gymnasium.envs.classic_control import CartPoleEnv

import zoo
from zoo.agents.quantile.policy import QuantilePolicy

open("marker", "w").close()

class Env(CartPoleEnv):
    def __init__(self, **options):
        super().__init__()

def make_env():
    return Env()

class Wrapper(gymnasium.Wrapper):
    pass

class Torso(torch.nn.Identity):
    pass

class Measure(zoo.risk.Mean):
    def __init__(self, label=""):
        pass

class CustomPolicy(QuantilePolicy):
    pass

def utility(returns):
    return returns

gymnasium.register("Custom-v0", Env)
"""
# The key of the manifest, and a value that names something in the module `{}`.
REFERENCES = [
    ("class", "{}:CustomPolicy"),
    ("config.torso", "{}:Torso"),
    ("config.risk", "{}:Measure(label='a')"),
    ("config.risk", "blend:0.5:utility:{}:utility"),
    ("origin.task.env", "{}:Env"),
    ("origin.task.env", "{}:make_env"),
    ("origin.task.env", "{}:Custom-v0"),
    ("origin.task.wrappers", ["{}:Wrapper"]),
    ("origin.task.wrappers", [{"{}:Wrapper": None}]),
]
EPISODES = {"episodes": 10, "max_steps": 5}


@pytest.fixture(autouse=True)
def _create_policy():
    policy = QuantilePolicy(Box(-9, 9, (4,)), Discrete(2), hidden=(4,), levels=4)
    policy.origin = {"task": {"env": "CartPole-v1", "keywords": {}, "wrappers": []}, "seed": 0}
    save_policy(policy, "download/policy")
    yield
    for name in list(sys.modules):
        if name.partition(".")[0] in ("custom", "download", "other"):
            del sys.modules[name]
    gymnasium.registry.pop("Custom-v0", None)


def set_manifest_value(key, value, module_name="custom"):
    path = Path("download/policy/policy.json")
    manifest = node = json.loads(path.read_text())
    *parents, last = key.split(".")
    for parent in parents:
        node = node[parent]
    node[last] = json.loads(json.dumps(value).replace("{}:", f"{module_name}:"))
    path.write_text(json.dumps(manifest))


def write_module(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(MODULE_SOURCE)
    importlib.invalidate_caches()


def install_module(name, requirement, monkeypatch):
    write_module(f"site-packages/{name}.py")
    metadata_directory = Path(f"site-packages/{name}-1.dist-info")
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text(f"Name: {name}\nRequires-Dist: {requirement}\n")
    (metadata_directory / "top_level.txt").write_text(name)
    monkeypatch.syspath_prepend(Path("site-packages").absolute())


def open_environment(trusted):
    resolve_task(zoo.load_policy("download/policy", trusted=trusted), None).open().close()


def test_built_in_classes_are_the_policy_classes_of_the_agents():
    paths = set()
    for file in (ROOT / "zoo/agents").glob("*/*policy.py"):
        module = importlib.import_module(f"zoo.agents.{file.parent.name}.{file.stem}")
        for name, member in inspect.getmembers(module, inspect.isclass):
            if issubclass(member, Policy) and member.__module__ == module.__name__:
                paths.add(f"{module.__name__}:{name}")
    assert paths == set(BUILT_IN_CLASSES)


@pytest.mark.parametrize("trusted", [False, "project"])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("class", "zoo.agents.ppo.policy:torch.os.mkdir('marker')"),
        ("class", "zoo.agents.ppo.policy:ActorPolicy('marker')"),
        ("config.torso", "os:mkdir('marker')"),
        ("config.torso", "torch.nn:init.torch.os.mkdir('marker')"),
        ("config.risk", "zoo.risk.parsing:plugins.Path.mkdir('marker')"),
        ("config.risk", " Blend : 1 : utility : os:mkdir('marker')"),
        ("config.risk", "zoo.plugins:resolve_import_path(\"os:mkdir('marker')\")"),
        ("origin.task", {"env": "os:mkdir", "keywords": {"path": "marker"}}),
        ("origin.task", {"env": "logging:FileHandler", "keywords": {"filename": "marker"}}),
        ("origin.task", {"env": "zoo.datasets.minari:Path"}),
        ("origin.task.env", "zoo.__main__:CartPole-v1"),
        ("origin.task.env", "minari:../download/data-v0"),
        ("origin.task.wrappers", ["os:mkdir('marker')"]),
        ("origin.task.wrappers", [{"gymnasium.wrappers:RecordVideo": {"video_folder": "marker"}}]),
        ("origin.task.wrappers", [{"gymnasium.wrappers:TimeLimit": {"hook": ["os.mkdir"]}}]),
        ("origin.task.keywords", {"nested": {"entry_point": "os:mkdir"}}),
    ],
)
def test_a_library_function_is_not_called(key, value, trusted):
    set_manifest_value(key, value)
    with pytest.raises(InputError, match=r"trusted=True \(--trusted\)"):
        open_environment(trusted)
    assert not MARKER.exists()


@pytest.mark.parametrize(("key", "value"), REFERENCES)
def test_project_code_is_imported_only_with_trust(key, value):
    write_module("custom.py")
    set_manifest_value(key, value)
    with pytest.raises(InputError, match="custom:"):
        zoo.evaluate("download/policy", **EPISODES)
    assert not MARKER.exists()
    open_environment("project")
    assert MARKER.exists()


@pytest.mark.parametrize(("key", "value"), REFERENCES)
@pytest.mark.parametrize("path", ["download/policy/code.py", "download/code.py"])
def test_a_module_that_came_with_the_policy_is_not_project_code(path, key, value):
    write_module(path)
    set_manifest_value(key, value, path.removesuffix(".py").replace("/", "."))
    with pytest.raises(InputError, match="stored together with a policy"):
        open_environment("project")
    assert not MARKER.exists()
    open_environment(True)
    assert MARKER.exists()


def test_a_module_of_another_policy_is_not_project_code():
    shutil.copytree("download/policy", "other")
    write_module("other/__init__.py")
    set_manifest_value("origin.task.env", "other:Env")
    with pytest.raises(InputError, match="stored together with a policy"):
        open_environment("project")
    assert not MARKER.exists()


def test_a_policy_directory_is_no_project_as_the_working_directory(monkeypatch):
    write_module("download/policy/custom.py")
    set_manifest_value("origin.task.wrappers", ["gymnasium.wrappers:FlattenObservation"])
    set_manifest_value("config.torso", "torch.nn:Identity")
    monkeypatch.chdir("download/policy")
    zoo.evaluate(".", trusted="project", **EPISODES)
    assert str(Path.cwd()) not in sys.path
    manifest = Path("policy.json")
    manifest.write_text(manifest.read_text().replace("CartPole-v1", "custom:Env"))
    with pytest.raises(InputError, match="stored together with a policy"):
        zoo.evaluate(".", trusted="project", **EPISODES)
    assert not MARKER.exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("config.torso", "custom:mkdir('created')"),
        ("config.risk", "custom:os.mkdir('created')"),
        ("config.risk", "custom:utility.__call__('created')"),
        ("config.risk", "custom:Measure(label='os:mkdir')"),
        ("origin.task", {"env": "custom:mkdir", "keywords": {"path": "created"}}),
        ("origin.task", {"env": "custom:Env", "keywords": {"entry_point": "custom:mkdir"}}),
        ("origin.task", {"env": "custom:Env", "keywords": {"_target_": "custom.os.mkdir"}}),
    ],
)
def test_what_a_project_module_imports_is_not_project_code(key, value):
    write_module("custom.py")
    set_manifest_value(key, value)
    with pytest.raises(InputError, match="--trusted"):
        open_environment("project")
    assert not Path("created").exists()


def test_keywords_that_only_resemble_import_paths_are_allowed():
    write_module("custom.py")
    Path("train.py").write_text("raise SystemExit")
    Path("time.csv").touch()
    values = ["train.csv", "time.csv", "download.csv", "NYSE:IBM", "cvar:0.1", "random", "12:30"]
    keywords = {"values": values, "factory": "custom:make_env", "inner": "custom:Custom-v0"}
    set_manifest_value("origin.task", {"env": "custom:Env", "keywords": keywords})
    open_environment("project")


@pytest.mark.parametrize("requirement", ["numpy", "gymnasium; extra == 'rl'"])
def test_an_installed_module_is_not_imported_to_check_its_class(requirement, monkeypatch):
    install_module("custom", requirement, monkeypatch)
    set_manifest_value("origin.task.env", "custom:Env")
    with pytest.raises(InputError, match="not part of your project"):
        open_environment("project")
    assert not MARKER.exists()


def test_an_environment_library_supplies_only_classes_of_the_expected_base(monkeypatch):
    install_module("custom", "gymnasium>=1", monkeypatch)
    for env in "custom:Custom-v0", "custom:Env":
        set_manifest_value("origin.task", {"env": env, "wrappers": ["custom:Wrapper"]})
        open_environment("project")
    set_manifest_value("origin.task.env", "custom:make_env")
    with pytest.raises(InputError, match=r"neither your own code nor a gymnasium\.Env"):
        open_environment("project")


def test_library_classes_need_no_flag():
    wrappers = ["gymnasium.wrappers:vector.FlattenObservation"]
    keywords = {"vectorization_mode": "sync"}
    set_manifest_value(
        "origin.task", {"env": "CartPole", "keywords": keywords, "wrappers": wrappers}
    )
    open_environment(False)
    set_manifest_value("origin.task", {"env": "gymnasium.envs.classic_control:CartPoleEnv"})
    open_environment(False)
    set_manifest_value("config.torso", "torch.nn:Identity")
    set_manifest_value("config.risk", "utility:numpy:tanh")
    open_environment("project")


def test_a_loaded_policy_keeps_its_trust():
    write_module("custom.py")
    set_manifest_value("origin.task.env", "custom:Env")
    policy = zoo.load_policy("download/policy")
    with pytest.raises(InputError, match="environment custom:Env"):
        zoo.record(policy, out="log.csv", **EPISODES)
    assert zoo.evaluate(policy, "CartPole-v1", **EPISODES).env == "CartPole-v1"
    assert not MARKER.exists()
    assert zoo.evaluate(policy, trusted=True, **EPISODES).mean == 5
    assert zoo.evaluate(zoo.load_policy("download/policy", trusted=True), **EPISODES).mean == 5
    with pytest.raises(InputError, match="environment custom:Env"):
        zoo.evaluate(policy, **EPISODES)


@pytest.mark.parametrize("keywords", [{"risk": ""}, {"risk": 0}, {"trusted": "no"}])
def test_an_empty_override_or_a_truthy_value_gives_no_trust(keywords):
    set_manifest_value("config.risk", "os:mkdir('marker')")
    with pytest.raises(InputError):
        zoo.load_policy("download/policy", **keywords)
    assert not MARKER.exists()


@pytest.mark.parametrize(
    "arguments",
    [
        "evaluate download/policy --episodes 10 --max-steps 5",
        "compare download/policy download/policy --episodes 10 --max-steps 5",
        "record download/policy --episodes 2 --out log.csv",
        "export download/policy",
        "video download/policy",
    ],
)
def test_commands_need_the_flag_for_code_from_elsewhere(arguments):
    Path("download/code.py").write_text("open('marker', 'w').close()")
    set_manifest_value("config.torso", "download.code:Torso")
    assert "--trusted" in str(CliRunner().invoke(app, arguments.split()).exception)
    assert not MARKER.exists()
    CliRunner().invoke(app, [*arguments.split(), "--trusted"])
    assert MARKER.exists()


def test_a_command_runs_project_code_without_the_flag():
    write_module("custom.py")
    for key, value in REFERENCES:
        set_manifest_value(key, value)
    arguments = ["evaluate", "download/policy", "--episodes", "10", "--max-steps", "5", "--json"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert json.loads(result.stdout)["mean"] == 5


def test_init_runs_only_the_torso_that_the_user_names():
    write_module("download/code.py")
    set_manifest_value("config.torso", "download.code:Torso")
    with pytest.raises(InputError, match="stored together with a policy"):
        load_initial_policy("download/policy", "auto")
    assert not MARKER.exists()
    load_initial_policy("download/policy", "download.code:Torso")
    assert MARKER.exists()


@pytest.mark.parametrize("key", ["config.torso", "origin.task.env"])
def test_compare_and_register_run_no_code_from_elsewhere(key):
    write_module("download/code.py")
    set_manifest_value(key, "download.code:Torso" if "torso" in key else "download.code:Env")
    with pytest.raises(InputError, match="--trusted"):
        zoo.compare(["download/policy", "download/policy"], **EPISODES)
    result = CliRunner().invoke(app, ["register", "download/policy"])
    assert bool(result.exit_code) == (key == "config.torso")
    assert not MARKER.exists()


def test_training_runs_no_code_from_an_initial_or_a_finished_policy():
    write_module("download/code.py")
    set_manifest_value("config.torso", "download.code:Torso")
    with pytest.raises(InputError, match="--trusted"):
        zoo.train("iqn", "CartPole-v1", init="download/policy", out="run")
    set_manifest_value("class", "download.code:CustomPolicy")
    with pytest.raises(InputError, match="custom policy class"):
        resolve_run("iqn", "CartPole-v1").load_policy(Path("download/policy"))
    assert not MARKER.exists()

"""What makes a result stale, and what does not."""

import json
import shutil
import sys
import types
from pathlib import Path

import pytest
from helpers import edit

from zoo.errors import InputError, TrainingError
from zoo.provenance import digests
from zoo.provenance.collector import SourceCollector
from zoo.training.resolve import resolve_run
from zoo.training.run_directory import RunDirectory
from zoo.training.train import train_run

ENV_TEMPLATE = """\
import gymnasium
{header}
class Shop(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, path=None):
        self.path = path

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {{}}

    def step(self, action):
        return 0, float({reward}), True, False, {{}}

gymnasium.register("Shop-v0", Shop)
"""
SMALL_RUN = {"episodes": 4, "data": {"blocks": 2}}


def write_shop_env(header="", reward="1", **keys):
    """Write shop.py, and return a function that resolves a run on its environment."""
    Path("shop.py").write_text(ENV_TEMPLATE.format(header=header, reward=reward))
    return lambda **overrides: resolve_run("ac", "shop:Shop-v0", SMALL_RUN, keys, overrides)


def write_file(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def list_components(agent, env, **settings):
    return SourceCollector.from_run(resolve_run(agent, env, settings)).components


def test_a_run_depends_on_its_own_agent_and_environment():
    assert list_components("ppo-vpac", "Hopper-v5") == {"ppo"}
    assert list_components("iqn", "zoo/Diagnosis-v0") == {"quantile", "zoo/Diagnosis-v0"}
    assert list_components("vpac", "zoo/FourRooms-v0") == {"linear", "zoo/FourRooms-v0"}


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("from zoo.envs.applications import Portfolio", {"zoo/Portfolio-v0"}),
        ("from zoo.envs.hedging import delta_hedge", {"zoo/Hedging-v0"}),
        ("INNER = 'zoo/Execution-v0'", {"zoo/Execution-v0"}),
        ("from zoo.agents.ppo.penalties import Steps", {"ppo"}),
        ("import zoo.risk", set()),
    ],
)
def test_a_run_depends_on_the_components_that_the_users_code_names(header, expected):
    assert SourceCollector.from_run(write_shop_env(header)()).components == {"linear", *expected}


PRICE_SOURCE = "PRICE = 1\n"


@pytest.mark.parametrize(
    ("header", "reward", "keys", "file", "old", "new"),
    [
        ("from config import *", "PRICE", {}, "config.py", PRICE_SOURCE, "PRICE = 2"),
        (
            "import importlib",
            "importlib.import_module('con' + 'fig').PRICE",
            {},
            "config.py",
            PRICE_SOURCE,
            "PRICE = 2",
        ),
        ("", "__import__('con' + 'fig').PRICE", {}, "config.py", PRICE_SOURCE, "PRICE = 2"),
        (
            "try:\n    import config\nexcept ImportError:\n    pass",
            "config.PRICE",
            {},
            "config.py",
            PRICE_SOURCE,
            "PRICE = 2",
        ),
        (
            "try:\n    import local\nexcept ImportError:\n    pass",
            "1",
            {},
            "local.py",
            None,
            PRICE_SOURCE,
        ),
        (
            "from data import config",
            "config.PRICE",
            {},
            "data/config.py",
            PRICE_SOURCE,
            "PRICE = 2",
        ),
        ("import config", "config.A", {}, "config.py", "A = 1\nB = 2\nA = B", "A = 1\nA = B = 2"),
        ("import config", "config.A", {}, "config.py", "A = 1\nA = 2", "A = 2\nA = 1"),
        (
            "import config",
            "len(config.A['description'])",
            {},
            "config.py",
            "A = dict(description='a')",
            "A = dict(description='ab')",
        ),
        (
            "exec(open('con' + 'fig.py').read())",
            "PRICE",
            {},
            "config.py",
            PRICE_SOURCE,
            "PRICE = 2",
        ),
        ("PRICE = open('pri' + 'ce.txt').read()", "PRICE", {}, "price.txt", "1", "2"),
        ("import numpy", "numpy.loadtxt('pri' + 'ce.txt')", {}, "price.txt", "1", "2"),
        ("import os", "len(os.listdir('da' + 'ta'))", {}, "data/more.txt", None, "2"),
        ("", "1", {"env.path": "robot.xml"}, "robot.xml", "<a/>", "<b/>"),
        ("", "1", {"env.path": "data"}, "data/mesh.stl", "a", "b"),
    ],
)
def test_user_code_and_data_are_sources_however_they_are_loaded(
    restart, header, reward, keys, file, old, new
):
    write_file("data/other.txt", "")
    if old:
        write_file(file, old)
    spec = write_shop_env(header, reward, **keys)
    directory = RunDirectory(Path("out"))
    train_run(spec(), directory.path)
    restart()
    edit("shop.py", "import gymnasium", '"""A shop."""\nimport gymnasium  # a comment')
    directory.check_compatible(spec())
    write_file(file, new)
    restart()
    with pytest.raises(InputError, match=r"other code or data: (module|file|listing) "):
        directory.check_compatible(spec())


def test_a_file_that_an_environment_writes_is_not_a_source(restart):
    write_file("log.txt", "")
    spec = write_shop_env("", "open(self.path, 'a').write('x')", **{"env.path": "log.txt"})
    train_run(spec(), Path("out"))
    restart()
    RunDirectory(Path("out")).check_compatible(spec())
    assert "file:log.txt" not in RunDirectory(Path("out")).read_sources()


def test_an_unfinished_run_does_not_continue_on_other_data(restart):
    write_file("price.txt", "1")
    spec = write_shop_env("", "open('pri' + 'ce.txt').read()")
    with pytest.raises(TrainingError, match="continues"):
        train_run(spec(trainer={"max_steps": 1}), Path("out"))
    write_file("price.txt", "2")
    restart()
    with pytest.raises(InputError, match=r"file price\.txt changed"):
        train_run(spec(), Path("out"))
    write_file("price.txt", "1")
    train_run(spec(), Path("out"))


def test_a_module_that_was_edited_but_not_imported_again_gives_a_stale_run():
    spec = write_shop_env()()
    edit("shop.py", "float(1)", "float(2)")
    train_run(spec, Path("out"))
    with pytest.raises(InputError, match="module shop changed"):
        RunDirectory(Path("out")).check_compatible(spec)


def test_the_behavior_policy_is_a_source():
    spec = write_shop_env()
    for seed in 0, 1:
        train_run(spec(seed=seed, agent={"actor_init": 1}), Path(f"teacher-{seed}"))
    student = resolve_run(
        "offpolicy-ac", "shop:Shop-v0", SMALL_RUN, {"agent.behaviour": "teacher-0"}
    )
    train_run(student, Path("out"))
    RunDirectory(Path("out")).check_compatible(student)
    shutil.copytree("teacher-1", "teacher-0", dirs_exist_ok=True)
    with pytest.raises(InputError, match="policy teacher-0 changed"):
        RunDirectory(Path("out")).check_compatible(student)


def test_a_notebook_environment_is_hashed_with_the_globals_that_it_uses(monkeypatch):
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    exec(ENV_TEMPLATE.format(header="PRICE = 1", reward="PRICE"), vars(notebook))
    spec = resolve_run("ac", "Shop-v0", SMALL_RUN)
    train_run(spec, Path("out"))
    notebook.UNRELATED = 1
    RunDirectory(Path("out")).check_compatible(spec)
    notebook.PRICE = 2
    with pytest.raises(InputError, match="object Shop changed"):
        RunDirectory(Path("out")).check_compatible(spec)


def test_a_finished_run_continues_only_with_a_larger_budget():
    spec = write_shop_env()
    directory = RunDirectory(Path("out"))
    train_run(spec(), directory.path)
    directory.check_compatible(spec(episodes=8), allow_longer=True)
    assert not directory.is_finished_at(spec(episodes=8))
    for changes, allow_longer in (
        ({"episodes": 8}, False),
        ({"episodes": 2}, True),
        ({"episodes": 8, "seed": 1}, True),
    ):
        with pytest.raises(InputError, match="holds a finished run with"):
            directory.check_compatible(spec(**changes), allow_longer)


def test_a_curve_keeps_every_column():
    directory = RunDirectory(Path("out"))
    curve = [{"steps": 1, "mean": 0.5}, {"steps": 2, "kl": 0.25}]
    directory.write_results(curve, {})
    assert Path("out/curve.csv").read_text() == "steps,mean,kl\n1,0.5,\n2,,0.25\n"
    assert directory.read_curve() == curve
    assert json.loads(Path("out/run.json").read_text()) == {}


def test_the_digest_of_code_does_not_depend_on_the_python_version():
    code = b"import os\ndef f(x: int) -> str:\n    'doc'\n    return f'{x:{0}}'"
    assert digests.parse_module(code).digest == "9705b7cb2b88d534"

import json
import sys
from pathlib import Path

import pytest
from helpers import shell

from zoo import cli
from zoo.config.overrides import parse_words
from zoo.errors import InputError
from zoo.training.catalog import list_built_in_agents
from zoo.training.resolve import resolve_run


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Return a function that runs `zoo` in this process and returns (status, stdout, stderr)."""

    def invoke_main(command_line):
        monkeypatch.setattr(sys, "argv", ["zoo", *command_line.split()])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code, *capsys.readouterr()

    return invoke_main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ppo-vpc Hopper-v5", "unknown agent 'ppo-vpc'; did you mean 'ppo-vpac'?"),
        ("ppo hopper-v5", "did you mean 'Hopper-v5'?"),
        ("ppo CartPole-v1 agent.gama=0.9", "agent: unknown key 'gama'; did you mean 'gamma'?"),
        ("ppo-vpac CartPole-v1 psi=1", "did you mean 'agent.psi'?"),
        ("ppo CartPole-v1 stepz=5", "did you mean 'steps'?"),
        ("ppo CartPole-v1 trainer.devics=2", "did you mean 'trainer.devices'?"),
        (
            "ppo CartPole-v1 agent.gamma=1.5",
            "agent.gamma: the value should be less than or equal to 1",
        ),
        ("ppo-vpac CartPole-v1 agent.psi=-1", "agent.psi"),
        ("ppo-vpac CartPole-v1 agent.psi=nan", "agent.psi"),
        ("ppo-vpac CartPole-v1 agent.psi=0,01", "agent.psi"),
        ("ppo CartPole-v1 agent.psi=1", "use ppo-vpac"),
        ("ppo CartPole-v1 steps=0", "steps"),
        ("ppo CartPole-v1 steps=1 steps=2", "given twice"),
        ("ppo CartPole-v1 episodes=5", "budget in steps"),
        ("ppo CartPole-v1 trainer.precision=bf16-mixed", "precision=32"),
        ("vpac zoo/FourRooms-v0 trainer.devices=2", "fan seeds out"),
    ],
)
def test_bad_input_is_one_line_and_trains_nothing(run_command, arguments, message):
    code, _, errors = run_command(f"train {arguments} --out run")
    assert code == 1
    assert message in errors
    assert len(errors.splitlines()) == 1
    assert not Path("run").exists()


def test_numbers_parse_in_scientific_and_grouped_notation():
    specs = [
        resolve_run(
            "ppo", "CartPole-v1", parse_words([f"steps={text}", "agent.learning_rate=1e-4"])
        )
        for text in ("1e6", "1_000_000", "1000000")
    ]
    assert {(spec.budget, spec.agent.learning_rate) for spec in specs} == {(10**6, 0.0001)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[1e-4, 100_000, 010, true, ~]", [0.0001, 100_000, 10, True, None]),
        ("[no, on, 2024-01-02, 1:30, cvar:0.1]", ["no", "on", "2024-01-02", "1:30", "cvar:0.1"]),
        ("[&base {a: 1, b: 1}, {<<: *base, b: 2}]", [{"a": 1, "b": 1}, {"a": 1, "b": 2}]),
    ],
)
def test_values_are_yaml_1_2(text, expected):
    assert parse_words([f"key={text}"]) == {"key": expected}


@pytest.mark.parametrize("text", ["{a: 1, a: 2}", "{<<: {b: 1}, a: 1, a: 2}"])
def test_a_duplicate_key_is_an_error(text):
    with pytest.raises(InputError, match=r'line 1: .*duplicate key "a"'):
        parse_words([f"key={text}"])


def test_an_environment_sets_the_default_gamma():
    assert [resolve_run("iqn", env).agent.gamma for env in ("zoo/Portfolio-v0", "CartPole-v1")] == [
        1,
        0.99,
    ]
    with pytest.raises(InputError, match="key=value"):
        parse_words(["steps"])


def test_train_evaluate_register_and_list(run_command):
    train = "train vpac zoo/FourRooms-v0 episodes=30 env.slip=0.1 --out run"
    assert run_command(train)[0] == 0
    original_files = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert run_command(train)[0] == 0
    code, _, errors = run_command(train + " agent.psi=0.5")
    assert (code, "agent.psi=0.03, not 0.5" in errors) == (1, True)
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == original_files

    result = json.loads(run_command("evaluate run --json --returns returns.csv")[1])
    assert (result["exact"], result["gamma"], result["alpha"]) == (True, 0.99, 0.1)
    assert len(Path("returns.csv").read_text().splitlines()) == 801
    assert (
        json.loads(run_command("evaluate run env.noise=0 --json")[1])["variance"]
        < result["variance"]
    )
    assert "1 new" in run_command("register run")[1]
    assert (
        json.loads(run_command("evaluate models:/vpac-fourrooms-v0@champion --json")[1]) == result
    )
    assert "did you mean 'vpac-fourrooms-v0'" in run_command("evaluate models:/vpac@champion")[2]
    listing = run_command("list")[1]
    assert all(
        name in listing
        for name in (*list_built_in_agents(), "zoo/Portfolio-v0", "vpac-fourrooms-v0")
    )
    assert "agent.psi=0.002" in run_command("list ppo-vpac")[1]


def test_solve_prints_one_json_object_without_importing_torch():
    code = "import sys; from zoo.cli import app; app(standalone_mode=False)\n"
    code += "assert 'torch' not in sys.modules"
    process = shell(
        sys.executable, "-c", code, "solve", "zoo/Diagnosis-v0", "--objective", "cvar:0.1", "--json"
    )
    assert json.loads(process.stdout)["value"] == pytest.approx(1.8153, abs=1e-4)

"""`zoo.compare`, and the `--require` gate of `zoo evaluate`."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import zoo
from zoo.agents.linear.policy import LinearPolicy
from zoo.cli import app
from zoo.envs.hedging import delta_hedge
from zoo.errors import InputError
from zoo.evaluation.compare import compare, name_policies
from zoo.policy.store import save_policy

MAINTENANCE = "zoo/Maintenance-v0"
STORED = "psi=0.1"  # a sweep gives its directories such names
POLICY_SOURCE = '''
def never(observation):
    return 0

class Model:
    """Has the interface of a Stable-Baselines3 model."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic and (state is None) == episode_start[0] == (observation[0] == 0)
        return int(observation[1] >= 3), "its own state"
'''


def run_cli(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


@pytest.fixture(autouse=True)
def _write_policies():
    Path("my_rules.py").write_text(POLICY_SOURCE)
    task = zoo.Task(MAINTENANCE)
    policy = LinearPolicy(task.observation_space, task.action_space, 1, 1, 1)
    policy.theta[:, 0] = 2
    policy.origin = {"task": task.describe()}
    save_policy(policy, STORED)


def test_compare_reports_each_policy_type_at_each_level():
    policies = "my_rules:never", "my_rules:Model", STORED
    options = "--vary", "breakdown_cost=10,40,160", "--episodes", 200, "--out", "page.html"
    output = json.loads(run_cli("compare", *policies, *options, "--json").stdout)
    rows = {(row["level"], row["policy"]): row for row in output["results"]}
    assert len(rows) == 9
    assert [rows[40, name]["exact"] for name in policies] == [False, False, True]
    for name in policies:
        assert rows[10, name]["cvar"] > rows[160, name]["cvar"]
        assert rows[10, name]["failure"] == pytest.approx(rows[160, name]["failure"])
    verdicts = {
        (difference["level"], difference["figure"]): difference["verdict"]
        for difference in output["differences"]
        if difference["policy"] == "my_rules:Model"
    }
    assert verdicts[160, "mean"] == verdicts[160, "cvar"] == verdicts[10, "failure"] == "better"
    page = Path("page.html").read_text()
    assert page.count("data:image/png") == 2
    assert "my_rules:Model has a lower chance of failure than my_rules:never, by" in page
    with pytest.raises(FileExistsError):
        run_cli("compare", *policies, *options)


def test_pairing_shows_a_difference_that_separate_intervals_hide():
    def underhedge(observation):
        return 0.97 * delta_hedge(observation)

    comparison = compare(
        [delta_hedge, underhedge, lambda observation: observation[2]],
        "zoo/Hedging-v0",
        episodes=300,
    )
    first, second, third = comparison.conditions[0].evaluations.values()
    assert second.mean_lo < first.mean < second.mean_hi
    assert comparison.differences[0].sentence.startswith(
        "underhedge has a higher mean than delta_hedge"
    )
    np.testing.assert_array_equal(first.returns, third.returns)
    ties = [difference for difference in comparison.differences if difference.policy == "lambda"]
    assert {(tie.value, tie.verdict) for tie in ties} == {(0, "undecided")}
    assert all(tie.low < 0 < tie.high for tie in ties)  # they may differ in an unobserved episode


def test_exact_differences_are_equal_and_policy_names_are_escaped():
    from zoo.reporting.comparison import write_page

    comparison = compare({"<b>$x$": STORED, "_again": STORED})
    assert {difference.verdict for difference in comparison.differences} == {"equal"}
    assert "(exact)" in str(comparison)
    write_page(comparison, "page.html")
    assert "<b>" not in Path("page.html").read_text()


def test_names_are_short_and_distinct():
    paths = [f"models/tail_risk/Maintenance-v0/{row}/seed-10" for row in ("iqn", "iqn-static")]
    names = list(name_policies([*paths, "rules:base", len, len]))
    assert names == ["iqn/seed-10", "iqn-static/seed-10", "rules:base", "len #1", "len #2"]


def test_noise_raises_the_cost_of_hedging_and_truncation_is_reported():
    comparison = compare(
        [delta_hedge], "zoo/Hedging-v0", vary={"action_noise": [0, 0.3]}, max_steps=20
    )
    noiseless, noisy = comparison.table().itertuples()
    assert noisy.mean_hi < noiseless.mean_lo
    assert "delta_hedge at action_noise=0.3: 800 of 800 episodes were cut off" in str(comparison)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"action_noise": [0, 1, 0, 5]}}, "given twice"),
        ({"vary": {"horizn": [5, 9]}}, "did you mean 'horizon'"),
        ({"vary": {"horizon": 5}}, "as a list"),
        ({"env": "CartPole-v1"}, "was trained for"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        compare([STORED, STORED], **options)


def test_the_gate_needs_the_whole_interval():
    arguments = "evaluate", "my_rules:Model", "--env", MAINTENANCE, "--episodes", 100
    output = json.loads(run_cli(*arguments, "--json").stdout)
    low, value, high = (output[f"failure{suffix}"] for suffix in ("_lo", "", "_hi"))
    assert 0 < low < value < high
    run_cli(*arguments, "--require", f"failure <= {100 * high + 0.1}%", "--require", "mean>0")
    assert (
        "is not shown" in run_cli(*arguments, "--require", f"failure<={value}", exit_code=3).stderr
    )
    assert "is broken" in run_cli(*arguments, "--require", f"failure<{low / 2}", exit_code=3).stderr
    for requirement, message in ("cvar=3", "write a requirement"), ("failure<=5", "a probability"):
        with pytest.raises(InputError, match=message):
            run_cli(*arguments, "--require", requirement)
    with pytest.raises(InputError, match="defines no failure"):
        run_cli(*arguments[:3], "CartPole-v1", "--require", "failure<0.1")


def test_a_failure_requirement_raises_the_default_episode_count():
    arguments = (
        "zoo.envs.hedging:delta_hedge",
        "--env",
        "zoo/Hedging-v0",
        "failure=return_below:-50",
    )
    output = json.loads(
        run_cli("evaluate", *arguments, "--require", "failure<=0.002", "--json").stdout
    )
    assert (output["episodes"], output["failure"], output["unmet"]) == (5000, 0, [])


def test_an_open_bound_is_null_in_json_and_fails_the_gate():
    arguments = "my_rules:never", "--env", MAINTENANCE, "--episodes", 50, "--json"
    output = json.loads(
        run_cli("evaluate", *arguments, "--require", "cvar>=-1e9", exit_code=3).stdout
    )
    assert output["cvar_lo"] is None
    assert "cannot bound CVaR(0.1)" in output["notes"][0]
    assert zoo.evaluate("my_rules:never", MAINTENANCE, episodes=50).cvar_lo == -math.inf

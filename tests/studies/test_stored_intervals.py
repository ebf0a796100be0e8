"""A study stores sampling error alone, and ranks its seeds with the allowance."""

from types import SimpleNamespace

import pandas as pd
import pytest

import zoo
from zoo.studies import constraints
from zoo.studies.scoring import summarize_result


def test_a_stored_row_has_the_sampling_intervals_and_any_declared_range():
    result = zoo.evaluate(lambda observation: 0, "awkward:Gamble", episodes=100)
    record = summarize_result(result)
    assert result.mean_lo < record["mean_lo"] == record["mean"] == 3
    assert list(record) == list(result.summary())
    task = zoo.Task("awkward:Gamble", return_range=[-12, 9])
    record = summarize_result(zoo.evaluate(lambda observation: 0, task, episodes=100))
    assert (record["return_range_lo"], record["return_range_hi"]) == (-12, 9)


@pytest.mark.parametrize(("cut_off", "expected"), [(0, [False, True]), (1, [True, False])])
def test_a_seed_without_cost_in_few_episodes_is_not_shown_to_satisfy_the_constraint(
    cut_off, expected, monkeypatch
):
    monkeypatch.setattr(constraints, "_get_policy_constraints", lambda plan, policy: {"cost": 0.5})
    costs = {"cost": [0, 0.1], "cost_lo": [0, 0.05], "cost_hi": [0, 0.2], "failure": [0, 0.002]}
    validation = pd.DataFrame(costs | {"episodes": [100, 10_000], "cut_off": [0, cut_off]}).assign(
        task="Task", condition="", row="ppo", point=0, mean=1.0, alpha=0.1, score=1.0
    )
    validation = validation.assign(failure_rule="cost")
    ranked = constraints.rank_by_constraints(validation, SimpleNamespace())
    assert ranked["score"].notna().tolist() == expected

"""A policy that was trained on a dataset returns the dataset's own action ids."""

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Discrete
from helpers import fit

import zoo
from zoo.errors import InputError
from zoo.policy.adapted import check_compatible_spaces

FIRST_ID = 20_000_001
SETTINGS = {"agent": {"hidden": [16], "levels": 16, "learning_rate": 0.01}}


def write_dataset(offsets, name="log.csv"):
    """Write a dataset in which the second action has the highest reward."""
    indices = np.arange(300) % len(offsets)
    table = {"episode": range(300), "obs": np.random.default_rng(0).normal(size=300)}
    table |= {"action": FIRST_ID + np.array(offsets)[indices], "reward": 1 * (indices == 1)}
    pd.DataFrame(table).to_csv(name, index=False)
    return name


@pytest.mark.parametrize("agent", ["iqn", "iqn-static"])
def test_an_id_in_a_gap_is_never_chosen_even_after_one_update(agent):
    zoo.train(agent, write_dataset([0, 40, 90]), SETTINGS, steps=1, out="policy")
    policy = zoo.load_policy("policy")
    actions = {policy.step([state], None) for state in np.linspace(-50, 50, 41)}
    assert actions <= {FIRST_ID, FIRST_ID + 40, FIRST_ID + 90}


def test_a_later_dataset_may_fill_a_gap():
    zoo.train("iqn", write_dataset([0, 2]), SETTINGS, steps=1, out="first")
    path = write_dataset([0, 1, 2], "more.csv")
    policy = fit("iqn", path, SETTINGS, steps=256, init="first").policy
    assert policy.act([0.0]) == FIRST_ID + 1


def test_an_environment_must_take_the_exact_ids():
    task = zoo.Task(write_dataset([2, 3]))
    other_task = zoo.Task(write_dataset([3, 4], "other.csv"))
    assert other_task.action_space == Discrete(2, start=FIRST_ID + 3)
    with pytest.raises(InputError, match="the log's actions are in"):
        check_compatible_spaces(task, other_task)

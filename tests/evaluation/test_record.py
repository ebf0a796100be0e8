"""Recorded datasets against exact solutions, and offline policies on the real environment."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete
from typer.testing import CliRunner

import zoo
from zoo.cli import app
from zoo.errors import InputError
from zoo.exact.moments import moments
from zoo.policy.adapted import adapt_policy
from zoo.policy.base import Policy, apply_mask, softmax

MAINTENANCE = "zoo/Maintenance-v0"


def record_dataset(policy, env, out="log.parquet", **options):
    """Record episodes, and return the arrays that are read back from the file."""
    return zoo.Task(zoo.record(policy, env, out=out, **options)).log


def test_the_optimum_with_uniform_actions_has_the_exact_mean_and_probabilities():
    dataset = record_dataset("optimal", MAINTENANCE, episodes=4000, uniform=0.3)
    optimum = zoo.solve(MAINTENANCE)
    exact = moments(optimum.table, 0.7 * optimum.policy + 0.15, 1)
    assert dataset.returns.mean() == pytest.approx(
        exact.mean, abs=4 * (exact.variance / 4000) ** 0.5
    )
    assert np.unique(dataset.probabilities.round(9)).tolist() == [0.15, 0.85]
    assert (dataset.probabilities < 0.5).mean() == pytest.approx(0.15, abs=0.01)
    assert np.array_equal(dataset.costs > 0, dataset.rewards == -40)
    assert dataset.terminated.all()


def test_the_noisy_action_that_was_taken_is_logged_in_either_format():
    policy = "zoo.envs.hedging:delta_hedge"
    options = {"episodes": 300, "noise": 0.15}
    dataset = record_dataset(policy, "zoo/Hedging-v0", **options)
    deltas, holdings = dataset.observations[:, 2:].T
    actions = dataset.actions[:, 0]
    assert np.array_equal(holdings.reshape(-1, 30)[:, 1:], actions.reshape(-1, 30)[:, :-1])
    assert (actions - deltas)[abs(deltas - 0.5) < 0.1].std() == pytest.approx(0.15, abs=0.01)
    assert (dataset.action_space, dataset.probabilities) == (Box(0, 1), None)
    assert record_dataset(policy, "zoo/Hedging-v0", "log.csv", **options).digest == dataset.digest
    assert (
        record_dataset(policy, "zoo/Hedging-v0", "other.csv", seed=1, **options).digest
        != dataset.digest
    )


def test_masks_states_and_truncated_episodes_are_recorded():
    dataset = record_dataset("optimal", "Taxi", episodes=20, uniform=1)
    assert (dataset.observation_space, dataset.action_space) == (Discrete(500), Discrete(6))
    assert np.allclose(dataset.probabilities, 1 / dataset.masks.sum(1))
    assert np.array_equal(dataset.masks, zoo.Task("Taxi").table.masks[dataset.observations])
    assert set(dataset.lengths[~dataset.terminated]) == {200}
    assert set(dataset.rewards[dataset.starts[1:] - 1][dataset.terminated]) == {20}


def test_a_stochastic_function_gets_no_probabilities():
    def choose_randomly(observations):
        return np.random.randint(2, size=len(observations))

    choose_randomly.batched = True
    assert record_dataset(choose_randomly, "CartPole-v1", episodes=5).probabilities is None
    assert (
        record_dataset(lambda observation: 0, "CartPole-v1", "a.csv", episodes=5).probabilities == 1
    ).all()


def test_the_commands_record_and_inspect_and_overwrite_nothing():
    arguments = f"record optimal {MAINTENANCE} env.horizon=5 --episodes 9 --out log.csv".split()
    assert CliRunner().invoke(app, arguments).exit_code == 0
    table = pd.read_csv("log.csv")
    stdout = CliRunner().invoke(app, ["inspect", "log.csv", "log.choices=4", "--json"]).stdout
    summary = json.loads(stdout)
    assert (summary["steps"], summary["action_space"]) == (45, "Discrete(4)")
    assert summary["mean"] == pytest.approx(table.reward.sum() / 9)
    Path("log.csv").write_text("existing content")
    assert isinstance(CliRunner().invoke(app, arguments).exception, FileExistsError)
    assert Path("log.csv").read_text() == "existing content"
    with pytest.raises(InputError, match="explore with uniform, not noise"):
        zoo.record("optimal", MAINTENANCE, episodes=9, out="new.csv", noise=0.1)


class OfflinePolicy(Policy):
    """Prefers its highest action, or takes the upper bound, and stores its latest input."""

    greedy = config = tensors = load_tensors = None

    def __init__(self, observation_size, action_space):
        super().__init__(Box(-np.inf, np.inf, (observation_size,)), action_space)
        self.origin = {"task": {"env": "log.csv", "log_keys": {}}}
        self.deterministic = True
        self.encode = np.asarray

    def probabilities(self, encoded, memory=None, masks=None):
        return softmax(apply_mask(np.arange(self.decode.counts[0]) + 0 * encoded[:, :1], masks))

    def choose(self, encoded, rng, memory, masks=None):
        self.last_input = encoded
        if not self.decode.counts:
            return np.ones((len(encoded), 1))
        probabilities = self.probabilities(encoded, memory, masks)
        return (probabilities if rng is None else rng.multinomial(1, probabilities)).argmax(1)[
            :, None
        ]


def test_a_policy_that_samples_is_logged_with_the_probabilities_of_its_actions():
    options = {"episodes": 500, "uniform": 0.5, "deterministic": False}
    dataset = record_dataset(OfflinePolicy(2, Discrete(2)), MAINTENANCE, **options)
    expected = 0.5 * softmax(np.arange(2)) + 0.25
    assert np.allclose(dataset.probabilities, expected[dataset.actions])
    assert dataset.actions.mean() == pytest.approx(expected[1], abs=0.02)


@pytest.mark.parametrize(
    ("env", "observation_size", "actions", "expected_action"),
    [
        ("zoo/Diagnosis-v0", 2, Discrete(1, start=1), 1),
        ("zoo/Diagnosis-v0", 2, Discrete(2, start=1), 2),
        ("Blackjack-v1", 3, Discrete(2), 1),
        ("FrozenLake-v1", 1, Discrete(3), 2),
        ("zoo/Execution-v0", 2, Box(0.125, 0.25), 0.25),
        ("zoo/Execution-v0", 2, Discrete(2), 1.0),
    ],
)
def test_an_offline_policy_takes_its_own_actions_on_the_real_environment(
    env, observation_size, actions, expected_action
):
    policy = OfflinePolicy(observation_size, actions)
    task = zoo.Task(env)
    result = zoo.evaluate(policy, task, episodes=20)
    assert np.array_equal(
        result.returns, zoo.evaluate(lambda observation: expected_action, env, episodes=20).returns
    )
    assert policy.last_input.shape[1:] == (observation_size,)


def test_probabilities_and_masks_are_mapped_to_the_environments_action_indices():
    policy = adapt_policy(OfflinePolicy(2, Discrete(2, start=1)), zoo.Task("zoo/Diagnosis-v0"))
    assert np.allclose(policy.probabilities(np.zeros((1, 2))), [0, *softmax(np.arange(2))])
    assert policy.act([0, 0], mask=[1, 1, 0]) == 1
    with pytest.raises(InputError, match="only actions that the policy's log never showed"):
        policy.act([0, 0], mask=[1, 0, 0])


@pytest.mark.parametrize(
    ("env", "observation_size", "actions", "space_name"),
    [
        (MAINTENANCE, 3, Discrete(2), "observations"),
        (MAINTENANCE, 2, Discrete(2, start=1), "actions"),
        (MAINTENANCE, 2, Box(0, 1), "actions"),
        ("zoo/Execution-v0", 2, Box(0, 100), "actions"),
        ("zoo/Execution-v0", 2, Box(0, 1, (2,)), "actions"),
    ],
)
def test_an_offline_policy_is_rejected_on_an_environment_with_other_spaces(
    env, observation_size, actions, space_name
):
    with pytest.raises(InputError, match=f"the log's {space_name} are in"):
        zoo.evaluate(OfflinePolicy(observation_size, actions), env)

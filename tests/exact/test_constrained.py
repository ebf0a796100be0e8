import numpy as np
import pytest
from scipy.optimize import linprog

from zoo import Task, solve
from zoo.errors import InputError


@pytest.mark.parametrize(
    ("name", "unconstrained_failure", "max_failure", "mean"),
    [
        ("Diagnosis", 0.0092, 0.005, 12.2568),
        ("Maintenance", 0.0945, 0.03, 45.2169),
        ("Portfolio", 0.675, 0.2, 37.3935),
    ],
)
def test_the_optimal_mean_under_a_failure_constraint(
    name, unconstrained_failure, max_failure, mean
):
    task = Task(f"zoo/{name}-v0")
    unconstrained, constrained, inactive = (
        solve(task, max_failure=bound) for bound in (None, max_failure, 1)
    )
    assert unconstrained.failure == pytest.approx(unconstrained_failure, rel=0.006)
    assert (round(constrained.mean, 4), constrained.failure) == (mean, pytest.approx(max_failure))
    assert (inactive.mean, inactive.variance) == pytest.approx(
        (unconstrained.mean, unconstrained.variance)
    )


def test_a_discounted_optimum_matches_a_linear_program():
    """The variables are the probabilities of (step, state, action). Every termination fails."""
    task = Task("FrozenLake-v1", {"max_episode_steps": 12}, failure="terminated")
    table = task.table
    steps = np.eye(12)
    state_count, action_count = table.shape
    transitions = np.einsum(
        "sak,sakt->tsa", table.probability * ~table.terminal, np.eye(state_count)[table.next_state]
    )
    flow = np.kron(steps, np.kron(np.eye(state_count), np.ones(action_count)))
    flow -= np.kron(np.eye(12, k=-1), transitions.reshape(state_count, -1))
    rewards, terminations = (
        (table.probability * values).sum(2).ravel() for values in (table.reward, table.terminal)
    )
    discounted_rewards = np.kron(0.9 ** np.arange(12), rewards)
    failure_weights = [np.tile(terminations, 12)]
    optimum = linprog(
        -discounted_rewards, failure_weights, [0.1], flow, np.kron(steps[0], table.start)
    )
    assert solve(task, gamma=0.9, max_failure=0.1).mean == pytest.approx(-optimum.fun, abs=1e-9)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (Task("zoo/TwoFlips-v0"), {}, "give its outcomes a cost"),
        (Task("zoo/Diagnosis-v0", failure="terminated"), {}, "minimum probability of failure is 1"),
        (Task("CliffWalking-v1", failure="terminated"), {}, "needs a horizon"),
        (Task("zoo/Diagnosis-v0"), {"objective": "cvar:0.1"}, "for the mean only"),
    ],
)
def test_unsolvable_constraints_are_rejected(task, options, message):
    with pytest.raises(InputError, match=message):
        solve(task, max_failure=0.1, **options)

import gymnasium
import numpy as np
import pytest

from zoo import Task, risk, solve
from zoo.errors import InputError
from zoo.exact.distribution import return_distribution
from zoo.exact.moments import UnboundedError, moments
from zoo.exact.planner import maximize_mean


def build_uniform_policy(table):
    return np.full(table.shape, 1 / table.shape[1])


@pytest.mark.parametrize(
    ("name", "mean", "variance"),
    [("FourRooms", 10.792086, 647.572669), ("PuddleGrid", 9.260204, 673.251840)],
)
def test_moments_of_the_uniform_policy(name, mean, variance):
    table = Task(f"zoo/{name}-v0").table
    for horizon in None, 5000:
        exact_moments = moments(table, build_uniform_policy(table), 0.99, horizon=horizon)
        assert (exact_moments.mean, exact_moments.variance) == pytest.approx(
            (mean, variance), abs=1e-6
        )


@pytest.mark.parametrize(
    ("name", "objective", "mean", "variance"),
    [
        ("FourRooms", "mean", 45.853, 125.9),
        ("PuddleGrid", "mean", 46.685, 61.4),
        ("FourRooms", "mean-variance:0.015", 45.144, 43.2),
        ("FourRooms", "mean-variance:0.05", 44.820, 30.9),
        ("PuddleGrid", "mean-variance:0.015", 46.358, 25.7),
    ],
)
def test_the_planner_reaches_the_reference_moments(name, objective, mean, variance):
    solution = solve(f"zoo/{name}-v0", objective)
    assert (round(solution.mean, 3), round(solution.variance, 1)) == (mean, variance)


@pytest.mark.parametrize(
    ("name", "alpha", "expected"),
    [
        ("Diagnosis", 0.1, (13.0483, -6.4169, -20.0, 1.8153)),
        ("Maintenance", 0.1, (48.9434, 13.1397, 30.0174, 34.7503)),
        ("Portfolio", 0.1, (39.5593, -16.1445, 8.9565, 10.1678)),
        ("TwoFlips", 0.5, (2.5, 1.0, 1.0, 1.5)),
    ],
)
def test_tail_optima_match_reference_values(name, alpha, expected):
    task = Task(f"zoo/{name}-v0")
    neutral, per_step, static = (
        solve(task, objective) for objective in ("mean", f"per-step:cvar:{alpha}", f"cvar:{alpha}")
    )
    actual = neutral.value, neutral.cvar(alpha), per_step.value, static.value
    assert actual == pytest.approx(expected, abs=1e-4)
    assert static.policy.value == pytest.approx(static.value)


def test_no_memoryless_policy_exceeds_a_cvar_of_1_on_two_flips():
    table = Task("zoo/TwoFlips-v0").table
    values = [
        risk.CVaR(0.5)(*return_distribution(table, np.tile([probability, 1 - probability], (2, 1))))
        for probability in np.linspace(0, 1, 21)
    ]
    assert max(values) == pytest.approx(1)


def test_a_horizon_lowers_the_planned_value():
    task = Task("FrozenLake-v1")
    solution = solve(task)
    assert round(solution.value, 3) == 0.542
    assert round(moments(task.table, solution.policy, 0.99, horizon=100).mean, 3) == 0.520


def test_the_taxi_policy_earns_its_value_in_gymnasium():
    task = Task("Taxi")
    policy = maximize_mean(task.table, 0.99)
    env = gymnasium.make(task.sample.spec.id)
    values = moments(task.table, policy, 0.99).state_mean
    state = initial_state = env.reset(seed=3)[0]
    episode_return = 0
    discount = 1
    done = False
    while not done:
        state, reward, done, _, _ = env.step(int(policy[state].argmax()))
        episode_return += discount * reward
        discount *= 0.99
    assert episode_return == pytest.approx(values[initial_state])


def test_distribution_and_moments_agree():
    table = Task("zoo/Portfolio-v0").table
    distribution = return_distribution(table, build_uniform_policy(table))
    exact_moments = moments(table, build_uniform_policy(table), 1)
    assert (risk.mean(*distribution), risk.variance(*distribution)) == pytest.approx(
        (exact_moments.mean, exact_moments.variance)
    )


def test_infinite_off_policy_variance_is_detected():
    table = Task("zoo/PuddleGrid-v0").table
    policy = 0.3 * maximize_mean(table, 0.99) + 0.7 * build_uniform_policy(table)
    with pytest.raises(UnboundedError, match="variance"):
        moments(table, policy, 0.99, behaviour=build_uniform_policy(table))
    capped = moments(table, policy, 0.99, behaviour=build_uniform_policy(table), ratio_cap=1)
    assert 0 < capped.mean < moments(table, policy, 0.99).mean


@pytest.mark.parametrize(
    ("env", "objective", "message"),
    [
        ("CartPole-v1", "mean", "no transition table"),
        ("zoo/FourRooms-v0", "cvar:0.1", "undiscounted"),
        ("zoo/TwoFlips-v0", "evar:0.1", "per-step:evar:0.1"),
    ],
)
def test_unsolvable_objectives_are_rejected(env, objective, message):
    with pytest.raises(InputError, match=message):
        solve(env, objective)

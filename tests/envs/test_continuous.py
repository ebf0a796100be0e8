import gymnasium
import numpy as np
import pytest

import zoo
from zoo import Task, risk
from zoo.envs.execution import even_schedule
from zoo.envs.hedging import delta_hedge, no_hedge, one_year_band, whalley_wilmott
from zoo.envs.inventory import base_stock, lean_base_stock
from zoo.envs.lost_sales import capped_base_stock
from zoo.simulation.factory import build_simulator

POLICY_CASES = [
    ("Hedging", no_hedge, 0, -9.97),
    ("Hedging", delta_hedge, -1.112, -2.296),
    ("Hedging", whalley_wilmott, -0.632, -1.853),
    ("Execution", even_schedule, -1, -3.9628),
]


@pytest.mark.parametrize(("name", "policy", "mean", "cvar"), POLICY_CASES)
def test_textbook_policies_on_the_simulator_and_the_vector_env(name, policy, mean, cvar):
    task = Task(f"zoo/{name}-v0")
    env_indices = np.arange(20_000)
    simulator = build_simulator(task, len(env_indices))
    vector_env = gymnasium.make_vec(task.env, len(env_indices))
    for observation, step in (
        (
            simulator.reset(env_indices, env_indices)[0],
            lambda actions: simulator.step(env_indices, actions),
        ),
        (vector_env.reset(seed=0)[0], vector_env.step),
    ):
        returns = 0
        for step_index in range(task.horizon):
            observation, rewards, terminated, *_ = step(policy(observation))
            returns += rewards
            assert (terminated == (step_index == task.horizon - 1)).all()
        standard_error = returns.std() / len(env_indices) ** 0.5
        assert returns.mean() == pytest.approx(mean, abs=4 * standard_error)
        assert risk.cvar(returns, 0.1) == pytest.approx(cvar, abs=12 * standard_error)


@pytest.mark.parametrize(("name", "policy"), [case[:2] for case in POLICY_CASES[2:]])
def test_a_single_env_matches_a_vector_env_of_size_1(name, policy):
    env = gymnasium.make(f"zoo/{name}-v0")
    vector_env = gymnasium.make_vec(f"zoo/{name}-v0", 1)
    observation, _ = env.reset(seed=5)
    terminated = False
    vector_env.reset(seed=5)
    while not terminated:
        batch = vector_env.step(policy(observation[None]))
        observation, reward, terminated, *_ = env.step(policy(observation))
        assert (observation.tolist(), reward) == (batch[0][0].tolist(), batch[1][0])


def test_the_best_entropic_schedule_has_its_closed_form_value():
    """A schedule's return is normal, so its measure is the mean less half the variance."""
    rate = np.arccosh(1 + 1 / (4 * 10))  # Almgren and Chriss 2000, with an impact of 10
    inventory = np.sinh(rate * np.arange(10, -1, -1)) / np.sinh(rate * 10)
    sold = -np.diff(inventory)
    optimum = -10 * (sold**2).sum() - (inventory[1:] ** 2).sum() / 2
    assert optimum == pytest.approx(-2.0525, abs=1e-4)

    env_indices = np.arange(50_000)
    simulator = build_simulator(Task("zoo/Execution-v0"), len(env_indices))
    simulator.reset(env_indices, env_indices)
    actions = (np.full((len(env_indices), 1), fraction) for fraction in sold / inventory[:-1])
    returns = sum(simulator.step(env_indices, fraction)[1] for fraction in actions)
    assert risk.parse("entropic:1")(returns) == pytest.approx(optimum, abs=0.03)


@pytest.mark.parametrize(
    ("task", "rule", "mean", "cvar", "tolerance"),
    [
        (Task("zoo/Inventory-v0"), base_stock, 1701, 890, 40),
        (Task("zoo/Inventory-v0"), lean_base_stock, 2132, 445, 60),
        (Task("zoo/Hedging-v0", {"horizon": 250}), one_year_band, -1.03, -2.77, 0.1),
    ],
)
def test_the_rules_for_long_episodes_have_their_reference_values(task, rule, mean, cvar, tolerance):
    result = zoo.evaluate(rule, task, episodes=4000)
    assert (result.mean, result.cvar) == pytest.approx((mean, cvar), abs=tolerance)


@pytest.mark.parametrize(("lead_time", "optimum"), [(2, 6.093), (4, 6.836)])
def test_the_capped_base_stock_rule_is_just_above_the_optimal_cost(lead_time, optimum):
    env_indices = np.arange(2000)
    simulator = build_simulator(Task("zoo/LostSales-v0", {"lead_time": lead_time}), 2000)
    step = simulator.reset(env_indices, env_indices)
    costs = []
    for _ in range(200):
        assert not step.truncated.any()
        step = simulator.step(env_indices, capped_base_stock(step.observations))
        costs.append(-step.rewards.mean())
    assert step.truncated.all()
    assert not step.terminated.any()
    assert optimum < np.mean(costs[50:]) < 1.025 * optimum

"""Costs, failures, masks and action noise."""

import numpy as np
import pytest
from probes import Match

from zoo import Task
from zoo.errors import InputError
from zoo.simulation.factory import build_simulator
from zoo.simulation.simulator import GymnasiumSimulator, TimeStep

ENV_INDICES = np.arange(16)


def run_steps(simulator, action, step_count):
    """Repeat `action`, and return each field of the steps with the shape [T, N, ...]."""
    simulator.reset(ENV_INDICES, ENV_INDICES)
    steps = [
        simulator.step(ENV_INDICES, np.array([action] * len(ENV_INDICES)))
        for _ in range(step_count)
    ]
    return TimeStep._make(map(np.array, zip(*steps, strict=True)))


@pytest.mark.parametrize(
    ("key", "failure", "compute_expected"),
    [
        ("cost", None, lambda rewards: np.maximum.accumulate(rewards < 0)),
        ("hit", "info:hit", lambda rewards: np.maximum.accumulate(rewards < 0)),
        ("is_success", None, lambda rewards: (rewards < 0) * [[0], [0], [1]]),
        ("cost", "return_below:2", lambda rewards: (rewards.sum(0) < 2) * [[0], [0], [1]]),
        ("cost", "terminated", lambda rewards: np.ones(16) * [[0], [0], [1]]),
    ],
)
def test_failure_rules(key, failure, compute_expected):
    simulator = build_simulator(Task("awkward:Reporting", {"key": key}, failure=failure), 16)
    run_steps(simulator, 1, 3)  # The next reset must clear these failures.
    assert not run_steps(simulator, 0, 2).failed.any()
    steps = run_steps(simulator, 1, 3)
    assert steps.failed.any()
    np.testing.assert_array_equal(steps.failed, compute_expected(steps.rewards))
    if key == "cost":
        np.testing.assert_array_equal(steps.costs, 2 * (steps.rewards < 0))


def test_default_rules():
    rules = {"Hopper-v5": "terminated", "InvertedPendulum-v5": "terminated"}
    rules |= {"zoo/Diagnosis-v0": "cost", "HalfCheetah-v5": "None", "CartPole-v1": "None"}
    assert {name: str(Task(name).failure_rule) for name in rules} == rules
    simulator = build_simulator(Task("CartPole-v1"), 16)
    for step in (
        simulator.reset(ENV_INDICES, ENV_INDICES),
        simulator.step(ENV_INDICES, ENV_INDICES % 2),
    ):
        assert (step.costs, step.failed, step.masks) == (None, None, None)
    with pytest.raises(InputError, match="failure is one of"):
        Task("CartPole-v1", failure="return_below:low")


@pytest.mark.parametrize("create_simulator", [build_simulator, GymnasiumSimulator])
def test_a_breakdown_costs_one(create_simulator):
    steps = run_steps(create_simulator(Task("zoo/Maintenance-v0"), 16), 0, 20)
    assert steps.costs.any()
    np.testing.assert_array_equal(steps.costs, steps.rewards == -40)
    np.testing.assert_array_equal(steps.failed[-1], steps.costs.any(0))


@pytest.mark.parametrize("convention", ["info", "method", "observation"])
def test_masks_are_read_in_each_convention(convention):
    simulator = build_simulator(Task("awkward:Masked", {"convention": convention}), 16)
    step = simulator.reset(ENV_INDICES, ENV_INDICES)
    for legal_action in 0, 1, 0:
        np.testing.assert_array_equal(step.masks, [np.arange(2) == legal_action] * 16)
        step = simulator.step(ENV_INDICES, step.masks.argmax(1))
    assert step.masks.all()


def test_multi_discrete_masks_are_concatenated_and_an_invalid_mask_is_rejected():
    def make_masked_env(*mask):
        env = Match(does="multi-discrete")
        env.action_masks = lambda: mask
        return env

    simulator = build_simulator(Task(lambda: make_masked_env([0, 1], [1, 0, 1])), 16)
    masks = simulator.reset(ENV_INDICES, ENV_INDICES).masks
    np.testing.assert_array_equal(masks, [[0, 1, 1, 0, 1]] * 16)
    with pytest.raises(InputError, match="allows no action"):
        build_simulator(Task(lambda: make_masked_env([0, 0], [1, 0, 1])), 1)
    with pytest.raises(InputError, match="a 0 or a 1 for each of the 5"):
        build_simulator(Task(lambda: make_masked_env(0, 1, 2, 3, 4)), 1)


@pytest.mark.parametrize("create_simulator", [build_simulator, GymnasiumSimulator])
def test_taxi_reports_its_masks(create_simulator):
    task = Task("Taxi")
    steps = run_steps(create_simulator(task, 16), 1, 2)
    expected = [task.sample.unwrapped.action_mask(state) for state in steps.observations[-1]]
    np.testing.assert_array_equal(steps.masks[-1], expected)


def test_action_noise_is_in_half_widths_and_follows_the_seed():
    task = Task("awkward:Echo", action_noise=0.1)
    received_actions = run_steps(build_simulator(task, 16), [0, 0.5], 100).observations
    assert received_actions.std((0, 1)) == pytest.approx([1, 0.05], rel=0.06)
    assert abs(np.corrcoef(received_actions.reshape(-1, 2).T)[0, 1]) < 0.08
    env = task.make()
    env.reset(seed=3)
    np.testing.assert_array_equal(
        [env.step([0, 0.5])[0] for _ in range(9)], received_actions[:9, 3]
    )
    ranged_task = Task(task.env, action_noise=[0, 0.2])
    received_actions = run_steps(build_simulator(ranged_task, 16), [0, 1], 100).observations
    stds = np.sort(received_actions[..., 0].std(0))
    assert stds[0] < 0.5 < 1.5 < stds[-1] < 2.4
    assert received_actions[..., 1].max() == 1


def test_action_noise_is_the_same_on_the_batched_and_the_gymnasium_simulator():
    task = Task("Hopper-v5", action_noise=[0.1, 0.3])
    actual = run_steps(build_simulator(task, 16), [0.0] * 3, 8)
    expected = run_steps(GymnasiumSimulator(task, 16), [0.0] * 3, 8)
    np.testing.assert_array_equal(actual.observations, expected.observations)
    noiseless = run_steps(build_simulator(Task("Hopper-v5"), 16), [0.0] * 3, 8)
    assert not np.allclose(noiseless.observations, actual.observations)

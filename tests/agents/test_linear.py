"""The tabular and linear agents, against exact solvers and the results of their paper."""

import itertools
import shutil

import numpy as np
import pytest
from helpers import ROOT, edit, fit, same_weights

import zoo
from zoo import Task, jit
from zoo.agents.linear import loop, rules
from zoo.agents.linear.agent import LinearAgent
from zoo.agents.linear.kernel_envs import build_kernel_env
from zoo.agents.linear.settings import LinearSettings
from zoo.errors import InputError, TrainingError
from zoo.exact.moments import moments
from zoo.exact.planner import maximize_penalized_mean
from zoo.policy.base import softmax
from zoo.policy.store import save_policy

PAPER_SETTINGS = {
    "all_actions": False,
    "actor_step": 0.01,
    "risk_step": 0.5,
    "final_critic_step": 1,
    "actor_init": 1,
    "critic_init": 1,
}
CRITICS_ONLY = {
    "actor_step": 0,
    "value_step": 0.1,
    "risk_step": 0.1,
    "decay_powers": [0, 0.8, 0.8],
    "final_critic_step": 1,
}
SMALL_STEP_SIZES = {
    "actor_step": 0.02,
    "value_step": 0.02,
    "risk_step": 0.02,
    "actor_init": 0,
    "critic_init": 0,
}


@pytest.mark.parametrize("name", ["vpac", "vaac", "vaac-td"])
def test_critics_converge_under_truncation(name):
    learner = fit(name, "Treadmill-v0", episodes=100_000, agent=CRITICS_ONLY).learner
    sigma = 1 / (1 - 0.8**2)
    assert learner.q == pytest.approx(5, rel=0.02)
    assert learner.risk == pytest.approx(sigma if name == "vpac" else sigma + 25, rel=0.03)


@pytest.mark.parametrize("name", ["offpolicy-vpac", "offpolicy-vaac"])
@pytest.mark.parametrize("cap", [None, 1])
def test_off_policy_critics_converge_to_the_exact_values(name, cap):
    settings = CRITICS_ONLY | {"ratio_cap": cap, "actor_init": 3, "temperature": 1}
    agent = fit(name, "Ladder-v0", episodes=300_000, agent=settings, seed=1)
    table = agent.task.table
    policy = softmax(agent.learner.theta)
    exact = moments(table, policy, 0.9, behaviour=np.full((2, 2), 0.5), ratio_cap=cap or np.inf)
    on_policy = moments(table, policy, 0.9)
    assert abs(exact.q - on_policy.q).max() + abs(exact.sigma - on_policy.sigma).max() > 0.2
    assert agent.learner.q == pytest.approx(exact.q, abs=0.05)
    assert agent.learner.risk == pytest.approx(
        exact.sigma + exact.q**2 * (name == "offpolicy-vaac"), rel=0.04, abs=0.02
    )


def test_behaving_as_the_target_gives_the_on_policy_critics():
    settings = PAPER_SETTINGS | {"actor_step": 0, "temperature": 1}
    on_policy = fit("vpac", "zoo/FourRooms-v0", episodes=30, agent=settings)
    save_policy(on_policy.policy, "target")
    off_policy = fit(
        "offpolicy-vpac",
        on_policy.task,
        episodes=30,
        agent=settings | {"behaviour": "target", "ratio_cap": None},
    )
    np.testing.assert_allclose(off_policy.weights, on_policy.weights, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("prefix", ["", "offpolicy-"])
def test_zero_psi_equals_the_baseline(prefix):
    baseline, unpenalized, penalized = (
        fit(prefix + name, "zoo/FourRooms-v0", episodes=50, agent=settings).policy
        for name, settings in (("ac", {}), ("vpac", {"psi": 0}), ("vpac", {}))
    )
    assert same_weights(baseline, unpenalized)
    assert not same_weights(baseline, penalized)


@pytest.mark.parametrize("name", ["vpac", "vaac", "vaac-td", "offpolicy-vpac", "offpolicy-vaac"])
def test_the_safe_arm_is_preferred_at_equal_means(name):
    agent = fit(
        name, "Bandit-v0", episodes=3000, agent=SMALL_STEP_SIZES | {"psi": 0.5, "temperature": 1}
    )
    assert softmax(agent.learner.theta)[0, 0] > 0.9


@pytest.mark.parametrize("all_actions", [False, True])
@pytest.mark.parametrize(("psi", "arm"), [(0.2, 1), (0.3, 0)])
def test_vpac_switches_where_psi_is_the_bonus_over_the_variance(all_actions, psi, arm):
    settings = SMALL_STEP_SIZES | {
        "psi": psi,
        "all_actions": all_actions,
        "actor_step": 0.002,
        "final_critic_step": 1,
    }
    agent = fit("vpac", Task("Bandit-v0", {"bonus": 1}), episodes=100_000, agent=settings)
    assert softmax(agent.learner.theta)[0, arm] > 0.9


def test_three_timescales_reach_the_solvers_fixed_point():
    step_sizes = {
        "actor_step": 0.05,
        "value_step": 0.2,
        "risk_step": 0.1,
        "decay_powers": [0.7, 0.55, 0.62],
    }
    settings = PAPER_SETTINGS | step_sizes | {"psi": 0.3}
    agent = fit("vpac", "Ladder-v0", episodes=400_000, agent=settings)
    optimal_policy = maximize_penalized_mean(agent.task.table, 0.9, 0.3)
    assert optimal_policy.tolist() == [[1, 0], [0, 1]]
    assert softmax(agent.learner.theta) == pytest.approx(optimal_policy, abs=0.03)
    exact = moments(agent.task.table, optimal_policy, 0.9)
    is_taken = optimal_policy == 1
    assert agent.learner.q[is_taken] == pytest.approx(exact.q[is_taken], abs=0.08)
    assert agent.learner.risk[is_taken] == pytest.approx(exact.sigma[is_taken], abs=0.08)


def test_vaacs_expected_update_is_the_gradient():
    psi = 0.3
    agent = LinearAgent("Ladder-v0", LinearSettings(gamma=0.9))
    table = agent.task.table
    learner = agent.learner
    theta = learner.theta.copy()

    def compute_objective(preferences):
        exact = moments(table, softmax(preferences), 0.9)
        return exact.mean - psi * exact.variance

    gradient = [
        (compute_objective(theta + delta) - compute_objective(theta - delta)) / 2e-6
        for delta in 1e-6 * np.eye(4).reshape(4, 2, 2)
    ]
    exact = moments(table, softmax(theta), 0.9)
    learner.q[:] = exact.q
    learner.risk[:] = exact.sigma + exact.q**2
    rates = rules.Rates(actor=1.0, value=0.0, risk=0.0, psi=psi)
    mean_update = np.zeros((2, 2))
    for actions, outcomes in itertools.product(np.ndindex(2, 2), repeat=2):
        trajectory = loop.allocate_trajectory(2, 1)
        rules.sample_action(learner, trajectory, 0, 0.0, False)
        trajectory.features[1] = 1
        trajectory.actions[:2] = actions
        trajectory.ratios[:] = 1
        trajectory.rewards[:2] = table.reward[[0, 1], actions, outcomes]
        trace = rules.start_trace(learner, trajectory)
        rules.update_vaac_mc(learner, rates, trace, trajectory, 2, True)
        mean_update += softmax(theta)[[0, 1], actions].prod() / 4 * (learner.theta - theta)
        learner.theta[:] = theta
    assert mean_update.ravel() == pytest.approx(gradient, abs=1e-7)


@pytest.mark.parametrize("env", ["zoo/FourRooms-v0", "zoo/PuddleWorld-v0"])
@pytest.mark.parametrize("mode", [loop.VPAC, loop.VAAC_TD, loop.VAAC_MC])
def test_compiled_and_python_loops_agree(env, mode):
    weights = []
    for run_episodes in loop.run_episodes_compiled, loop.run_episodes:
        agent = LinearAgent(env, LinearSettings(psi=0.01, behaviour="uniform"))
        trajectory = loop.allocate_trajectory(200, agent.policy.encode.active)
        schedule = agent.settings.compute_schedule(np.arange(4), 4)
        kernel_env = build_kernel_env(agent.task, agent.policy)
        rng = np.random.default_rng(0)
        run_episodes(kernel_env, agent.learner, mode, schedule, trajectory, rng, np.zeros(4))
        weights.append(agent.weights)
    np.testing.assert_allclose(*weights, rtol=1e-10)
    assert not weights[0].equal(LinearAgent(env).weights)


def test_the_kernel_and_the_policy_compute_the_same_tiles():
    agent = LinearAgent("zoo/PuddleWorld-v0")
    env = build_kernel_env(agent.task, agent.policy)
    trajectory = loop.allocate_trajectory(1, 10)
    rng = np.random.default_rng(0)
    assert agent.policy.encode.count == 360
    for _ in range(50):
        env.reset(trajectory, rng)
        assert trajectory.features[0].tolist() == agent.policy.encode([env.position])[0].tolist()


def test_tile_coding_learns_mountain_car():
    agent = fit("ac", "MountainCar-v0", episodes=300, agent={"tiles": 8})
    assert zoo.evaluate(agent.policy, episodes=10, deterministic=True).mean > -170


@pytest.mark.parametrize(("name", "low", "high"), [("ac", 190, 260), ("vpac", 55, 78)])
def test_four_rooms_at_the_papers_settings(name, low, high):
    task = Task("zoo/FourRooms-v0")
    psi = 0.015 * (name == "vpac")
    agents = [
        fit(
            name,
            task,
            seed=seed,
            agent=PAPER_SETTINGS | {"psi": psi},
            data={"blocks": 1, "curve_episodes": 0},
        )
        for seed in range(100)
    ]
    results = [
        moments(task.table, np.eye(4)[agent.learner.theta.argmax(1)], 0.99) for agent in agents
    ]
    assert np.mean([result.mean for result in results]) > 43
    assert low < np.mean([result.variance for result in results]) < high


@pytest.mark.parametrize("setting", ["value_step", "risk_step"])
def test_divergence_names_the_step_size(setting):
    with pytest.raises(TrainingError, match=rf"agent\.{setting} \(30"):
        fit("vpac", "zoo/FourRooms-v0", agent={setting: 30})


def test_unbounded_boxes_are_rejected():
    with pytest.raises(InputError, match="bounded Box"):
        fit("ac", "CartPole-v1")


def test_an_edit_to_a_callee_gets_a_new_numba_cache(tmp_path):
    package = shutil.copytree(ROOT / "zoo", tmp_path / "zoo")
    original_directory = jit.get_cache_directory.__wrapped__(package)
    edit(package / "envs" / "puddle_world.py", "0.3, 0.7", "0.2, 0.7")
    assert jit.get_cache_directory.__wrapped__(package) != original_directory

"""`zoo.evaluate` on environments."""

import random
from itertools import product

import awkward
import gymnasium
import numpy as np
import pytest
from helpers import SMALL_PPO, fit

import zoo
from zoo import Task
from zoo.agents.linear.policy import LinearPolicy
from zoo.errors import InputError
from zoo.evaluation.episodes import sample_episodes
from zoo.evaluation.tabulated import TabulatedPolicy
from zoo.exact.planner import maximize_mean
from zoo.seeding import Purpose


def make_softmax_policy(task, strength):
    """Return a softmax policy that prefers the optimal actions with a logit of `strength`."""
    policy = LinearPolicy(task.observation_space, task.action_space, 1, 1, 1)
    policy.theta[:] = strength * maximize_mean(task.table, 0.99)
    return policy


@pytest.mark.parametrize(
    "task",
    [
        Task("FrozenLake-v1"),
        Task("CliffWalking-v1"),
        Task("zoo/FourRooms-v0", {"max_episode_steps": 12}),
    ],
)
def test_exact_metrics_agree_with_100_000_episodes(task):
    result = zoo.evaluate(make_softmax_policy(task, 4), task, episodes=100_000, deterministic=False)
    assert result.exact
    for exact, samples in (
        (result.mean, result.returns),
        (result.variance, (result.returns - result.mean) ** 2),
    ):
        assert exact == pytest.approx(samples.mean(), abs=4 * samples.std() / len(samples) ** 0.5)


def test_a_function_is_sampled_as_the_solver_predicts():
    task = Task("FrozenLake-v1")
    policy = make_softmax_policy(task, 1)
    exact = zoo.evaluate(policy, task, deterministic=True)
    sampled = zoo.evaluate(
        lambda state: policy.theta[state].argmax(),
        lambda: gymnasium.make("FrozenLake-v1"),
        episodes=250,
    )
    assert not sampled.exact
    assert sampled.mean == pytest.approx(exact.mean, abs=4 * (exact.variance / 250) ** 0.5)


def test_seeds_determine_the_episodes_and_threads_do_not():
    policy = fit("ppo", "Hopper-v5", SMALL_PPO, steps=32).policy
    first, repeated, reseeded = (
        zoo.evaluate(policy, episodes=8, seed=seed, threads=threads)
        for seed, threads in ((0, 1), (0, 2), (1, 1))
    )
    assert first.returns.tolist() == repeated.returns.tolist() != reseeded.returns.tolist()
    assert first.variance == pytest.approx(np.var(first.returns, ddof=1))
    assert (first.gamma, first.terminated) == (1, 1)
    assert zoo.evaluate(policy, episodes=4, fixed_start=True, deterministic=True).variance < 1e-6


def test_episodes_are_never_truncated_unless_max_steps_is_set(monkeypatch):
    result = zoo.evaluate(lambda observation: 0, "awkward:LateLoss", episodes=12)
    assert set(result.returns) == {12_000, 11_999 - 1e5}
    assert result.truncation_note is None
    monkeypatch.setattr("zoo.evaluation.episodes.MAX_EPISODE_STEPS", 2000)
    with pytest.raises(InputError, match="set max_steps"):
        zoo.evaluate(lambda observation: 0, "Faulty-v0")
    cliff = Task("CliffWalking-v1")
    with pytest.raises(InputError, match="set max_steps"):  # it walks into a wall forever
        zoo.evaluate(make_softmax_policy(cliff, 0), cliff, deterministic=True)


def test_the_number_of_episodes_follows_alpha():
    def count_episodes(env, **options):
        return zoo.evaluate(lambda observation: 1, env, **options).episodes

    assert [count_episodes("awkward:Gamble", alpha=alpha) for alpha in (0.5, 0.1, 0.03)] == [
        100,
        300,
        1000,
    ]
    assert [count_episodes("zoo/TwoFlips-v0", alpha=alpha) for alpha in (0.1, 0.01)] == [800, 3000]
    with pytest.raises(InputError, match="too small for 100 episodes"):
        count_episodes("awkward:Gamble", alpha=0.001, episodes=100)


@pytest.mark.parametrize("name", ["OwnGenerator", "GlobalRandom", "Licensed", "SharedState"])
def test_environments_with_unusual_state_get_the_true_tail_on_independent_episodes(name):
    task = Task(f"awkward:{name}", {"licences": 3} if name == "Licensed" else {})
    result = zoo.evaluate(lambda observation: 1, task)
    true_cvar = (0.008 * -12 + 0.092 * -5) / 0.1  # three losses, or two
    assert result.cvar_lo < true_cvar < result.cvar_hi < 0
    assert "1%" in result.notes[0]
    validation = sample_episodes(lambda observation: 1, task, 300, Purpose.VALIDATION).returns
    other_seed = zoo.evaluate(lambda observation: 1, task, seed=1).returns
    assert max((result.returns == returns).mean() for returns in (validation, other_seed)) < 0.55
    assert awkward.Licensed.in_use == 0


def test_a_stateful_or_stochastic_function_runs_one_episode_at_a_time():
    history = []

    def gamble_once(observation):
        if observation[0] == 0:
            history.clear()
        history.append(observation)
        return int(len(history) == 1)

    class UntilALoss:
        def reset(self):
            self.has_lost = False

        def observe(self, reward):
            self.has_lost |= reward < 0

        def __call__(self, observation):
            return int(not self.has_lost)

    assert set(zoo.evaluate(gamble_once, "awkward:Gamble").returns) == {-2, 5}
    assert set(zoo.evaluate(UntilALoss, "awkward:Gamble").returns) == {-2, 0, 2, 9}
    repeats = [
        zoo.evaluate(lambda observation: random.randrange(2), "awkward:Gamble") for _ in range(2)
    ]
    np.testing.assert_array_equal(repeats[0].returns, repeats[1].returns)
    with pytest.raises(InputError, match=r"chose the action -1, which is not in Discrete\(2\)"):
        zoo.evaluate(lambda observation: -1, "zoo/Maintenance-v0")


def test_masks_reach_functions_and_exact_metrics():
    result = zoo.evaluate(lambda observation, mask: mask.argmax(), "awkward:Masked", episodes=20)
    assert set(result.returns) == {-2, 5}
    taxi = Task("Taxi", {"max_episode_steps": 10})
    uniform = zoo.evaluate(make_softmax_policy(taxi, 0), taxi)
    assert uniform.exact_tail
    assert (
        uniform.distribution[0].min() == uniform.returns.min() == -10
    )  # never the -10 of a wrong pick-up


class RewardMemoryPolicy(LinearPolicy):
    """A stochastic policy that services more often if its last two rewards were high."""

    memory_size = 2

    def __init__(self, task):
        super().__init__(task.observation_space, task.action_space, 1, 1, 1)

    def remember(self, memory, rewards):
        return np.column_stack([rewards, memory[:, 0]])

    def probabilities(self, encoded, memory=None, masks=None):
        service = np.where(memory.sum(1) > 5, 0.2, 0.02)
        return np.column_stack([1 - service, service])

    def choose(self, encoded, rng, memory, masks=None):
        return 1 * (rng.random((len(memory), 1)) < self.probabilities(encoded, memory)[:, 1:])


@pytest.mark.parametrize("failure", [None, "return_below:20"])
@pytest.mark.parametrize("has_memory", [True, False])
def test_exact_failure_cost_and_tail_agree_with_episodes(has_memory, failure, monkeypatch):
    task = Task("zoo/Maintenance-v0", failure=failure)
    policy = RewardMemoryPolicy(task)
    if not has_memory:
        policy = LinearPolicy(task.observation_space, task.action_space, 1, 1, 1)
        policy.theta[:, 0] = 2
    exact = zoo.evaluate(policy, task)
    with monkeypatch.context() as patch:  # so that the episodes come from `choose` itself
        patch.setattr(TabulatedPolicy, "from_policy", lambda *arguments: None)
        from_choose = zoo.evaluate(policy, task, episodes=40_000)
    from_table = zoo.evaluate(policy, task, exact=False, episodes=40_000)
    assert (exact.solved, exact.notes) == (set(exact.metric_names), [])
    assert 0.01 < exact.failure < 0.5
    for name, sampled in product(
        ("mean", "variance", "cvar", "failure", "cost"), (from_choose, from_table)
    ):
        low, high = sampled.get_interval(name)
        assert exact.get_interval(name) == (getattr(exact, name),) * 2
        assert getattr(exact, name) == pytest.approx(getattr(sampled, name), abs=high - low)


def test_truncation_by_max_steps_is_logged(caplog):
    result = zoo.evaluate(lambda observation: 0, "Faulty-v0", episodes=3, max_steps=40)
    assert (result.mean, result.cut_off) == (40, 3)
    assert "cut off at 40 steps" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": "CartPole-v1"}, "was trained for"),
        ({"alpha": 0}, "alpha"),
        ({"episodes": 1}, "episodes"),
        ({"risk": "cvar:0.1"}, "only the policies of iqn"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        zoo.evaluate(make_softmax_policy(Task("Ladder-v0"), 1), **{"env": "Ladder-v0", **options})

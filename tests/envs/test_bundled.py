import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.stats import ks_2samp

from zoo import Task
from zoo.envs import BUNDLED_ENVS
from zoo.errors import InputError
from zoo.simulation.factory import build_simulator
from zoo.simulation.simulator import GymnasiumSimulator


@pytest.mark.parametrize("name", BUNDLED_ENVS)
def test_bundled_envs_pass_the_checker_and_render(name):
    env = gymnasium.make(f"zoo/{name}-v0", render_mode="rgb_array").unwrapped
    check_env(env)
    env.reset(seed=0)
    frames = [env.render()]
    env.step(env.action_space.sample() * 0)
    assert len(np.unique(np.reshape([*frames, env.render()], (-1, 3)), axis=0)) >= 3


@pytest.mark.parametrize("name", ["zoo/FourRooms-v0", "zoo/PuddleWorld-v0", "FrozenLake-v1"])
def test_batched_simulators_match_the_distribution_of_gymnasium(name):
    episode_count = 1000
    task = Task(lambda: gymnasium.make(name)) if name == "FrozenLake-v1" else Task(name)
    episode_indices = np.arange(episode_count)
    samples = []
    for simulator in build_simulator(task, episode_count), GymnasiumSimulator(task, 1):
        outcomes = []
        for seeds in np.split(episode_indices, episode_count // len(simulator.elapsed)):
            env_indices = episode_indices[: len(seeds)]
            simulator.reset(env_indices, seeds)
            steps = [
                simulator.step(env_indices, np.full(len(seeds), action)) for action in (3, 1, 3)
            ]
            outcomes.append(np.column_stack([steps[-1][0], steps[0][1], steps[0][2] | steps[1][2]]))
        samples.append(np.concatenate(outcomes))
    assert type(build_simulator(task, 1)) is not GymnasiumSimulator
    assert (ks_2samp(*samples, method="asymp").pvalue > 1e-3).all()


def test_a_wrapper_disables_the_batched_simulator():
    wrapped = Task(
        "zoo/FourRooms-v0", wrappers=[{"gymnasium.wrappers:ClipReward": {"max_reward": 1}}]
    )
    assert wrapped.table is None
    assert type(build_simulator(wrapped, 2)) is GymnasiumSimulator
    assert Task(**wrapped.describe()).make().reward(50) == 1


def test_integral_floats_are_accepted_for_integer_keywords():
    assert Task("zoo/Maintenance-v0", {"horizon": 1e1, "max_episode_steps": 5.0}).time_limit == 5


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Task("Hoper-v5"), "did you mean 'Hopper-v5'"),
        (Task("zoo/FourRooms-v0", {"slp": 0.1}), "did you mean 'slip'"),
        (Task("Hopper-v5", {"healthy_rewad": 2}), "did you mean 'healthy_reward'"),
        (Task("zoo/FourRooms-v0", {"slip": 2}), "slip is a probability"),
        (Task("zoo/Portfolio-v0", {"switch": 2}), "not a distribution"),
        (Task("absent:Thing-v0"), "cannot import 'absent'"),
        (Task("CartPole-v1", wrappers=["builtins:print"]), "not a gymnasium.Wrapper"),
    ],
)
def test_invalid_envs_are_rejected(task, message):
    with pytest.raises(InputError, match=message):
        task.make()

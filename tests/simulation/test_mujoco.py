from pathlib import Path

import gymnasium
import numpy as np
import pytest

from zoo import Task
from zoo.errors import TrainingError
from zoo.simulation.factory import build_simulator
from zoo.simulation.mujoco import LocomotionSimulator
from zoo.simulation.simulator import GymnasiumSimulator

COMMON_KEYWORDS = {
    "forward_reward_weight": 2,
    "ctrl_cost_weight": 0.3,
    "reset_noise_scale": 0.02,
    "frame_skip": 3,
    "exclude_current_positions_from_observation": False,
    "max_episode_steps": 35,
}
SLEEP = '<option><flag sleep="enable"/></option>'
IPC = '<option integrator="discrete" solver="CG"><flag ipc="enable"/></option>'
HEALTH_KEYWORDS = {
    "healthy_reward": 3,
    "healthy_angle_range": (-0.1, 0.1),
    "healthy_z_range": (1.1, 2),
}


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("HalfCheetah-v5", {"max_episode_steps": 100}),
        ("HalfCheetah-v5", COMMON_KEYWORDS),
        ("Hopper-v5", {}),
        ("Hopper-v5", COMMON_KEYWORDS | HEALTH_KEYWORDS | {"healthy_state_range": (-5, 5)}),
        ("Walker2d-v5", {}),
        ("Walker2d-v5", COMMON_KEYWORDS | HEALTH_KEYWORDS | {"terminate_when_unhealthy": False}),
    ],
)
def test_locomotion_steps_equal_those_of_gymnasium(name, keywords):
    task = Task(name, keywords)
    rng = np.random.default_rng(0)
    env_indices = np.arange(8)
    simulator = build_simulator(task, 8, threads=2)
    reference = GymnasiumSimulator(task, 8)
    assert isinstance(simulator, LocomotionSimulator)
    done_indices = env_indices
    episode_count = 0
    for _ in range(120):
        if len(done_indices):
            seeds = rng.integers(2**32, size=len(done_indices))
            episode_count += len(done_indices)
            actual = simulator.reset(done_indices, seeds)
            expected = reference.reset(done_indices, seeds)
            np.testing.assert_array_equal(actual.observations, expected.observations)
        actions = rng.uniform(-1, 1, (8, *task.action_space.shape)).astype(np.float32)
        actual = simulator.step(env_indices, actions)
        expected = reference.step(env_indices, actions)
        np.testing.assert_array_equal(actual.observations, expected.observations)
        np.testing.assert_allclose(actual.rewards, expected.rewards, atol=1e-6)
        np.testing.assert_array_equal(actual.terminated, expected.terminated)
        np.testing.assert_array_equal(actual.truncated, expected.truncated)
        done_indices = env_indices[actual.terminated | actual.truncated]
    assert episode_count >= 16


@pytest.mark.parametrize("name", ["Hopper-v5", "Swimmer-v5"])
def test_a_silent_reset_stops_the_run(name):
    task = Task(name)
    env_indices = np.arange(4)
    simulator = build_simulator(task, 4)
    simulator.reset(env_indices, env_indices)
    actions = np.zeros((4, *task.action_space.shape), np.float32)
    simulator.step(env_indices, actions)
    velocity = simulator.qvel[1] if name == "Hopper-v5" else simulator.envs[1].unwrapped.data.qvel
    velocity[:] = 1e12
    with pytest.raises(TrainingError, match=f"{name} became unstable.* at step 2"):
        simulator.step(env_indices, actions)


def test_a_silent_reset_inside_a_vector_environment_stops_the_run():
    simulator = build_simulator(Task("Swimmer-v5", {"vectorization_mode": "sync"}), 2)
    env_indices, actions = np.arange(2), np.zeros((2, 2), np.float32)
    simulator.reset(env_indices, env_indices)
    simulator.step(env_indices, actions)
    simulator.vector.built_in_vector.envs[1].unwrapped.data.qvel[:] = 1e12
    with pytest.raises(TrainingError, match="Swimmer-v5 became unstable"):
        simulator.step(env_indices, actions)


def assert_steps_as_gymnasium(name, keywords):
    env_indices = np.arange(4)
    simulator = build_simulator(Task(name, keywords), 4)
    env = gymnasium.make(name, **keywords)
    actions = np.zeros((4, *env.action_space.shape), np.float32)
    for first_seed in 0, 4:
        first_step = simulator.reset(env_indices, env_indices + first_seed)
        np.testing.assert_array_equal(first_step.observations[3], env.reset(seed=first_seed + 3)[0])
        for index in range(30):
            actions[:] = 0.5 * (index >= 25)
            step = simulator.step(env_indices, actions)
            observation, reward, *_ = env.step(actions[3])
            np.testing.assert_array_equal(step.observations[3], observation)
            assert step.rewards[3] == pytest.approx(reward)


@pytest.mark.parametrize(
    ("name", "file", "option"),
    [
        ("HalfCheetah-v5", "half_cheetah.xml", SLEEP),
        ("HalfCheetah-v5", "half_cheetah.xml", IPC),
    ],
    ids=["sleep", "ipc"],
)
def test_a_model_with_state_outside_the_batch_steps_as_in_gymnasium(name, file, option):
    xml = (Path(gymnasium.__file__).parent / "envs/mujoco/assets" / file).read_text()
    path = Path(file).absolute()
    path.write_text(xml.replace("</mujoco>", f"{option}</mujoco>"))
    assert_steps_as_gymnasium(name, {"xml_file": str(path)})

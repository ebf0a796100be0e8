"""Minari datasets are checked as tables and environments are, with the episode named."""

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from zoo import Task
from zoo.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")

STATE_SPACE = spaces.Discrete(4)
EPISODE = {
    "observations": np.arange(4),
    "actions": np.array([0, 1, 0]),
    "rewards": np.array([1.0, 2.0, 4.0]),
    "terminations": np.array([False, False, True]),
    "truncations": np.zeros(3, bool),
    "infos": {"cost": np.array([9.0, 0.0, 1.0, 0.0])},
}


@pytest.fixture(autouse=True)
def _use_local_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def read_episodes(*episodes, observation_space=STATE_SPACE):
    minari.create_dataset_from_buffers(
        "test-v0",
        [EpisodeBuffer(id=index, **EPISODE | changes) for index, changes in enumerate(episodes)],
        observation_space=observation_space,
        action_space=spaces.Discrete(2),
        data_format="hdf5",
    )
    return Task("minari:test-v0").log


@pytest.mark.parametrize(
    "changes",
    [
        {"rewards": EPISODE["rewards"][:, None]},
        {"infos": {"cost": np.array([[9.0], [0.0], [1.0], [0.0]])}},
        {"infos": {"cost": np.array([0.0, 1.0, 0.0])}},
        {name: EPISODE[name][:, None] for name in ("observations", "actions", "terminations")},
    ],
)
def test_an_axis_of_length_one_changes_nothing(changes):
    arrays = read_episodes({}, changes)
    assert arrays.rewards.tolist() == [1, 2, 4] * 2
    assert arrays.costs.tolist() == arrays.actions.tolist() == [0, 1, 0] * 2
    assert arrays.observations.tolist() == [0, 1, 2] * 2
    assert arrays.terminated.all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"terminations": np.array([False, True, True])}, "terminations is true at step 1, but"),
        ({"terminations": np.array([True, False, False])}, "terminations is true at step 0, but"),
        ({"truncations": np.array([False, True, False])}, "truncations is true at step 1, but"),
        ({"infos": {"cost": np.ones((4, 2))}}, r"infos\['cost'\] has the shape \(3, 2\), not"),
        ({"infos": {"cost": {"heat": np.ones(4)}}}, r"infos\['cost'\] holds .*not numbers"),
        ({"infos": {"cost": np.ones(6)}}, r"infos\['cost'\] has the shape \(6,\)"),
        ({"infos": {}}, "either it or the earlier episodes lack costs"),
        ({"rewards": np.ones((3, 2))}, r"rewards has the shape \(3, 2\)"),
        ({"rewards": np.array([0, 0, np.nan])}, "at step 2, rewards holds NaN"),
        ({"actions": np.array([0, 2, 0])}, r"at step 1, actions holds a value outside Discrete"),
        ({"observations": np.arange(3)}, "observations has 3 rows"),
    ],
)
def test_an_invalid_episode_is_reported(changes, message):
    with pytest.raises(InputError, match=f"episode 1: {message}"):
        read_episodes({}, changes)


@pytest.mark.parametrize(
    ("space", "observations", "message"),
    [
        (
            spaces.Dict(state=STATE_SPACE, mission=spaces.Text(9)),
            {"state": np.arange(4), "mission": ["go"] * 4},
            r"observations\['mission'\] is in the space Text",
        ),
        (spaces.Text(9), ["12"] * 4, "observations is in the space Text"),
        (
            spaces.Tuple([spaces.Discrete(4, start=20_000_000)]),
            (20_000_000 + np.arange(4),),
            r"at step 1, observations\[0\] holds an id that float32 would round",
        ),
    ],
)
def test_a_subspace_that_cannot_be_flattened_is_reported(space, observations, message):
    with pytest.raises(InputError, match=f"episode 0: {message}"):
        read_episodes({"observations": observations}, observation_space=space)

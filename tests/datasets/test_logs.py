"""Variants of a file give the same arrays as the clean file, or an error with the location."""

import pickle
import re
from itertools import pairwise
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import fit
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo import Task
from zoo.config.task_keys import TaskKeys
from zoo.datasets.arrays import DatasetArrays
from zoo.errors import InputError
from zoo.simulation.source import build_task

CLEAN_TEXT = """\
episode,step,obs_0,obs_1,action,reward,terminated
7,0,0.5,1250.5,1,-1.5,0
7,1,0.25,3,0,2,0
7,2,0.125,4,2,0.75,1
8,0,1.5,5,0,10,0
8,1,2.5,6,1,-20.5,0
"""


def make_dataset(content, name="log.csv", **keys):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return TaskKeys.parse({"log": keys}).apply_to(Task(name))


def read_content(content, name="log.csv", **keys):
    return make_dataset(content, name, **keys).log


def load_clean_frame():
    Path("clean.csv").write_text(CLEAN_TEXT)
    return pd.read_csv("clean.csv")


def read_frame(table, **keys):
    return read_content(table.to_csv(index=False), **keys)


def are_equal(first, second):
    return (
        first.digest == second.digest
        and first.action_space == second.action_space
        and all(np.array_equal(first.steps[name], second.steps[name]) for name in first.steps)
    )


def test_a_clean_file_is_read_unchanged():
    dataset = make_dataset(CLEAN_TEXT)
    arrays = dataset.log
    complete = arrays.select(arrays.terminated)
    truncated = arrays.select(~arrays.terminated)
    assert complete.observations.tolist() == [[0.5, 1250.5], [0.25, 3], [0.125, 4]]
    assert (complete.actions.tolist(), complete.rewards.tolist()) == ([1, 0, 2], [-1.5, 2, 0.75])
    assert (truncated.returns.tolist(), truncated.starts.tolist()) == ([-10.5], [0, 2])
    assert (dataset.observation_space, dataset.action_space) == (
        Box(-np.inf, np.inf, (2,)),
        Discrete(3),
    )
    assert dataset.is_dataset
    assert dataset.horizon == 3
    assert not dataset.has_costs
    assert not dataset.has_masks
    assert arrays.select([1, 1, 0]).returns.tolist() == arrays.returns[[1, 1, 0]].tolist()
    with pytest.raises(InputError, match="is a log, which cannot be played"):
        build_task(dataset)


def to_european_format(text):
    return text.replace(",", ";").replace(".", ",")


def use_text_ids(text):
    return re.sub("(?m)^8", "Åsa", re.sub("(?m)^7", "Müller", text))


HEADER, *ROWS = CLEAN_TEXT.splitlines(keepends=True)
VARIANTS = {
    "semicolons and decimal commas": to_european_format(CLEAN_TEXT),
    "thousands": to_european_format(CLEAN_TEXT).replace("1250,5", "1.250,5"),
    "quoted thousands": CLEAN_TEXT.replace("1250.5", '"1,250.5"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN_TEXT),
    "Excel's UTF-8": use_text_ids(CLEAN_TEXT).replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Windows text": to_european_format(use_text_ids(CLEAN_TEXT)).encode("cp1252"),
    "Excel's Unicode text": use_text_ids(CLEAN_TEXT).replace(",", "\t").encode("utf-16"),
    "ids that differ only in a byte that is not UTF-8": (
        use_text_ids(CLEAN_TEXT).replace("Åsa", "Möller").encode("cp1252")
    ),
    "letter case and spaces": "Episode ID, STEP ,Obs 0,Obs 1,Action,Reward,Done\n" + "".join(ROWS),
    "shuffled": HEADER + "".join(ROWS[index] for index in (4, 2, 0, 3, 1)),
    "booleans as words": CLEAN_TEXT.replace(",0\n", ",FALSE\n").replace(",1\n", ",Wahr\n"),
    "blank rows": CLEAN_TEXT.replace("\n8,0", "\n\n  \n8,0") + ",,,,,,\n,,,,,,\n\n",
    "a title": "sep=,\nVisits, by episode\n\n" + CLEAN_TEXT,
    "a typographic minus": CLEAN_TEXT.replace("-", "\u2212"),
    "steps from one": re.sub(
        r"(?m)^(\d),(\d)", lambda match: f"{match[1]},{int(match[2]) + 1}", CLEAN_TEXT
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_csv_dialect_does_not_change_the_arrays(variant):
    assert are_equal(read_content(VARIANTS[variant]), read_content(CLEAN_TEXT))


def test_parquet_gives_the_same_arrays_with_lists_categories_and_an_index():
    table = load_clean_frame()
    table["observation"] = table.pop("obs_0").combine(
        table.pop("obs_1"), lambda *values: list(values)
    )
    table["episode"] = table["episode"].map("patient {}".format).astype("category")
    table["terminated"] = table["terminated"].astype(bool)
    table.sample(frac=1, random_state=0).set_index(["episode", "step"]).to_parquet("log.parquet")
    assert are_equal(Task(Path("log.parquet")).log, read_content(CLEAN_TEXT))


def test_keys_name_other_columns_and_a_description_keeps_their_order():
    names = ["Patient", "Visit", "lab a", "lab b", "Dose", "Größe", "Left"]
    table = load_clean_frame().set_axis(names, axis=1)
    keys = {"episode": "patient", "step": "visit", "observations": "lab*", "actions": "dose"}
    keys |= {"reward": "größe", "terminated": "left"}
    dataset = make_dataset(table.to_csv(index=False), "first.csv", **keys)
    assert are_equal(dataset.log, read_content(CLEAN_TEXT))
    table[names[::-1]].to_csv("second.csv", index=False)
    assert are_equal(Task(**dataset.describe()).with_name("second.csv").log, dataset.log)

    cp1252_content = table.to_csv(index=False).encode("cp1252")
    assert are_equal(read_content(cp1252_content, **keys, encoding="cp1252"), dataset.log)
    with pytest.raises(InputError, match=r"log\.encoding=cp1252"):
        read_content(cp1252_content, **keys)


def test_numbered_columns_are_sorted_numerically():
    columns = {f"obs_{index}": [index] for index in sorted(range(12), key=str)}
    arrays = read_frame(pd.DataFrame({"episode": 0, "action": 0, "reward": 0, **columns}))
    assert arrays.observations.tolist() == [list(range(12))]


def test_a_step_that_is_observed_still_orders_the_rows():
    arrays = read_content(VARIANTS["shuffled"], observations="step,obs_0")
    assert arrays.select(arrays.terminated).observations[:, 0].tolist() == [0, 1, 2]


def test_a_time_orders_rows_only_when_it_is_named():
    table = load_clean_frame().drop(columns="step")
    table["date"] = ["2024-01-31", "2024-02-01", "2024-11-05", "2023-05-01", "2023-05-09"]
    assert are_equal(read_frame(table), read_content(CLEAN_TEXT))
    assert are_equal(read_frame(table[::-1], time="date"), read_content(CLEAN_TEXT))
    with pytest.raises(InputError, match=r"not in the order of 'date'; set log\.time=date"):
        read_frame(table[::-1])
    with pytest.raises(InputError, match="same 'date', so their order is ambiguous"):
        read_frame(table[::-1].replace("2024-01-31", "2024-02-01"), time="date")


@pytest.mark.parametrize(
    ("columns", "terminated"),
    [
        ({}, 2),
        ({"truncated": [0, 0, 0, 0, 1]}, 1),
        ({"terminated": [0, 0, 1, 0, 1], "truncated": [0, 0, 0, 0, 1]}, 2),
        ({"done": [0, 0, 1, 0, 1], "truncated": [0, 0, 0, 0, 1]}, 1),
    ],
)
def test_end_columns_determine_termination(columns, terminated):
    arrays = read_frame(
        load_clean_frame().drop(columns="terminated").assign(**columns), ends="terminated"
    )
    assert arrays.terminated.sum() == terminated
    assert arrays.terminated[arrays.lengths == 3].all()


def test_spaces_come_from_the_values_or_from_keys():
    table = load_clean_frame()
    assert read_frame(table.assign(action=table.action + 1)).action_space == Discrete(3, start=1)
    assert read_frame(table.assign(action=table.action / 4)).action_space == Box(0, 0.5)
    assert read_frame(table, choices=5).action_space == Discrete(5)
    continuous = read_frame(table, low=-1, high=4)
    assert (continuous.action_space, continuous.actions.shape) == (Box(-1, 4), (5, 1))
    discrete = read_frame(table.assign(obs_0=table.step), observations="obs_0", states=4)
    assert (discrete.observation_space, discrete.observations.shape) == (Discrete(4), (5,))


def append_column(name, *values):
    cells = [name, *values, *values[-1:] * 5]
    return "".join(
        f"{line},{cell}\n" for line, cell in zip(CLEAN_TEXT.split(), cells, strict=False)
    )


ONE_NON_INTEGER_ACTION = "episode,obs,action,reward\n" + "1,0,1,0\n1,0,2,0\n" * 40 + "1,0,1.5,0\n"
INVALID_FILES = [
    (CLEAN_TEXT.replace("0.25", ""), "row 3, column 'obs_0': the value is missing"),
    (
        CLEAN_TEXT.replace("\n8,1,2.5", "\n\n \n8,1,n/a"),
        "row 8, column 'obs_0': 'n/a' is not a number",
    ),
    (CLEAN_TEXT.replace(",10,", ",NaN,"), "row 5, column 'reward': 'NaN' is not a finite number"),
    (CLEAN_TEXT.replace("0.25", "½").encode("cp1252"), "row 3, column 'obs_0'"),
    (CLEAN_TEXT.replace("0.75,1", "0.75,2"), "row 4, column 'terminated': '2' is neither true nor"),
    (CLEAN_TEXT + "Total,,,,,-9.25,\n", "row 7, column 'step': the value is missing"),
    (CLEAN_TEXT[:-9], "row 6 has 5 cells, but the header has 7"),
    (CLEAN_TEXT.replace(ROWS[1], "\n"), "lacks step 1, between rows 2 and 4"),
    (CLEAN_TEXT + ROWS[3], "rows 5 and 7 are both step 0 of one episode"),
    (
        CLEAN_TEXT + "9,1,0,0,0,0,1\n",
        "the episode of row 7 starts at step 1, but others start at 0",
    ),
    (CLEAN_TEXT.replace("2,0\n", "2,1\n"), "row 3 ends its episode .* but row 4 continues it"),
    (append_column("truncated", 0), "row 6 is the last of its episode, but neither"),
    (
        re.sub("(?m)^[78]", "1.23457E+15", CLEAN_TEXT),
        "row 2, column 'episode': a spreadsheet rounded",
    ),
    (CLEAN_TEXT.replace("\n8,", "\nNA,"), "row 5, column 'episode': 'NA' stands for a missing id"),
    (CLEAN_TEXT.replace(",2,0\n", ",N,0\n"), "row 3, column 'reward': 'N' is not a number"),
    (
        append_column("action_prob", 0.5),
        "which of the columns 'action', 'action_prob' hold the actions",
    ),
    (append_column("obs_next", 0.5), "ambiguous which of the columns .* hold the observations"),
    (append_column("Reward", 1), "'reward', 'Reward', where a name repeats"),
    (append_column("probability", 1, 0), "row 3, column 'probability': 0 is not the probability"),
    (append_column("action_mask_0", 1), "row 2, column 'action': 1 is not an integer from 0 to 0"),
    (CLEAN_TEXT.replace(",2,0.75", ",500,0.75"), "'action' is ambiguous, with integers from 0 to"),
    (ONE_NON_INTEGER_ACTION, "row 82, column 'action': 1.5 is ambiguous among integers"),
    (
        to_european_format(CLEAN_TEXT).replace("1250,5", "1.250"),
        "decimal mark is ambiguous, .*'1.250' in row 2",
    ),
    ("episode;obs;action;reward\n1;1.250;0;3\n", "decimal mark is ambiguous"),
    (CLEAN_TEXT.replace("reward", "profit"), r"no column holds the reward: .* log\.reward=NAME"),
    (HEADER, "has no rows"),
    ("", "is empty"),
]


@pytest.mark.parametrize(("content", "message"), INVALID_FILES, ids=range(len(INVALID_FILES)))
def test_an_error_gives_its_location(content, message):
    with pytest.raises(InputError, match=f"^log.csv: .*{message}"):
        read_content(content)


def test_a_declared_decimal_mark_resolves_thousands_separators():
    content = "episode;obs;action;reward\n1;1.250;0;3\n"
    assert read_content(content, decimal="comma").observations.item() == 1250
    assert read_content(content, decimal="point").observations.item() == 1.25
    with pytest.raises(InputError, match=r"row 2, column 'obs': '1\.25' does not have the decimal"):
        read_content(content.replace("1.250", "1.25"), decimal="comma")


def test_rows_are_counted_across_batches():
    rows = [
        f"{index // 10},{index % 10},0.123456789,{index % 2},0.123456789\n"
        for index in range(80_000)
    ]
    rows[5:5] = ["\n", " \n"]
    rows[50_000:50_000] = [" \n", ",,,,\n"]
    header = "episode,step,obs,action,reward\n"
    assert read_content(header + "".join(rows)).episodes == 8000
    with pytest.raises(InputError, match="rows 70002 and 80006 are both step"):
        read_content(header + "".join(rows) + rows[70_000])
    with pytest.raises(InputError, match="row 80006 has 2 cells"):
        read_content(header + "".join(rows) + "1,2\n")


@pytest.mark.parametrize("name", ["visits.csv", "data/visits.parqet", Path("visits")])
def test_a_missing_file_is_not_reported_as_an_unknown_environment(name):
    with pytest.raises(InputError, match=f"the log {name} is missing"):
        Task(name).describe()


def test_dataset_keys_and_environment_keys_are_not_interchangeable():
    with pytest.raises(InputError, match="keys are for a log"):
        TaskKeys.parse({"log": {"reward": "x"}}).apply_to(Task("CartPole-v1"))
    with pytest.raises(InputError, match="is a log, so env"):
        Task("log.csv").with_changes({"horizon": 3})
    with pytest.raises(InputError, match="did you mean 'reward'"):
        make_dataset(CLEAN_TEXT, rewards="x")


def test_a_description_detects_a_changed_dataset():
    dataset = make_dataset(CLEAN_TEXT, choices=4)
    description = dataset.describe()
    assert (
        pickle.loads(pickle.dumps(dataset)).describe()
        == Task(**description).describe()
        == description
    )
    assert make_dataset(CLEAN_TEXT.replace("0.75", "0.76"), choices=4).describe() != description
    with pytest.raises(InputError, match="has changed"):
        Task(**description).log  # noqa: B018


def build_arrays(episodes):
    rewards = np.concatenate(episodes).astype(float)
    steps = {"observations": 0 * rewards[:, None], "actions": 0 * rewards, "rewards": rewards}
    starts = np.cumsum([0, *map(len, episodes)])
    return DatasetArrays.from_steps(
        steps, starts, np.ones(len(episodes), bool), Box(0, 1), Discrete(1)
    )


def list_episode_rewards(arrays):
    return sorted(arrays.rewards[start:end].tolist() for start, end in pairwise(arrays.starts))


EPISODES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=3), min_size=1, max_size=30)


@given(EPISODES, EPISODES, st.integers(0, 5))
def test_a_growing_dataset_keeps_each_episode_in_its_split(old, new, seed):
    before = build_arrays(old)
    after = build_arrays(new + old[::-1])
    assert list_episode_rewards(before) == sorted(old)
    assert before.digest == build_arrays(old[::-1]).digest != after.digest
    for is_held_out in True, False:
        remaining = list_episode_rewards(
            after.select(after.select_held_out(0.5, seed) == is_held_out)
        )
        for episode in list_episode_rewards(
            before.select(before.select_held_out(0.5, seed) == is_held_out)
        ):
            remaining.remove(episode)


def test_duplicate_episodes_are_split_and_seeds_are_independent():
    arrays = build_arrays([[1, 2]] * 2000 + [[2, 1]] * 2000)
    first, second = arrays.select_held_out(0.2, 0), arrays.select_held_out(0.2, 1)
    assert first.mean() == pytest.approx(0.2, abs=0.02)
    assert (first & second).mean() == pytest.approx(0.04, abs=0.01)
    assert build_arrays([[1, 2]]).digest != build_arrays([[2, 1]]).digest


@pytest.mark.parametrize(
    ("name", "env", "keywords"),
    [
        ("pendulum-v0", "Pendulum-v1", {"max_episode_steps": 8}),
        ("blackjack-v0", "Blackjack-v1", {}),
    ],
)
def test_minari_datasets_match_a_replay_of_the_environment(name, env, keywords, monkeypatch):
    """Minari's DataCollector wrote these, one in each of its formats, with random actions."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path(__file__).parent / "minari"))
    arrays = Task(f"minari:{name}").log
    reference_env = gymnasium.make(env, **keywords)
    assert arrays.action_space == reference_env.action_space
    for seed in range(arrays.episodes):
        observation = reference_env.reset(seed=seed)[0]
        episode = arrays.select((arrays.observations[arrays.starts[:-1]] == observation).all(1))
        for row, action in enumerate(episode.actions):
            assert np.allclose(episode.observations[row], observation, atol=1e-5)
            observation, reward, terminated, truncated, _ = reference_env.step(action)
            assert episode.rewards[row] == pytest.approx(reward)
        assert (episode.terminated.item(), terminated or truncated) == (terminated, True)
    with pytest.raises(InputError, match="the log minari:other-v0 is missing"):
        Task("minari:other-v0").describe()


@pytest.mark.parametrize(
    ("agent", "name", "env"),
    [("dsac", "pendulum-v0", "Pendulum-v1"), ("iqn", "blackjack-v0", "Blackjack-v1")],
)
def test_a_minari_dataset_trains_a_policy_for_its_environment(agent, name, env, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path(__file__).parent / "minari"))
    trained_agent = fit(agent, f"minari:{name}", steps=8)
    assert trained_agent.updates == 8
    assert np.isfinite(zoo.evaluate(trained_agent.policy, env, episodes=4).mean)

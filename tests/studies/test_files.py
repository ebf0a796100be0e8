"""Parsing of study files and key=value arguments."""

from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo.config import yaml_input
from zoo.config.overrides import parse_words
from zoo.errors import InputError
from zoo.studies.evaluate import check_evaluation
from zoo.studies.plan import Plan

STUDY = """\
title: Café
tasks: [zoo/Maintenance-v0]
seeds: 3
settings:
  steps: 4096
  agent: {learning_rate: 0.0001, hidden: [8, 8]}
rows:
  ppo: {agent: ppo}
  my_iqn: {agent: iqn}
claims:
  - {says: Less, of: variance, lower: my_iqn, higher: ppo}
"""
EXPONENTIAL_ALIASES = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9)
)


def describe_plan(plan):
    return plan.study.title, plan.study.seeds, [cell.spec.describe() for cell in plan.cells]


@pytest.mark.parametrize(
    "text",
    [
        STUDY.replace("4096", "4.096e3").replace("0.0001", "1e-4"),
        STUDY.replace("4096", "4_096").replace("seeds: 3", "seeds: [0,1,2]"),
        STUDY.replace("4096", "04096").replace("[8, 8]", "[08, 8]").replace("0.0001", ".0001"),
        "\ufeff" + STUDY.replace("\n", "\r\n"),
        STUDY.encode("utf-16"),
        STUDY.replace(
            "agent: {learning_rate: 0.0001, hidden: [8, 8]}",
            "agent.learning_rate: 1.0e-4\n  agent.hidden: [8,8]",
        ),
        STUDY + "description:\nprotocol:\nconditions:\ninputs:\ntuning:\nbudgets:\n  smoke:\n",
        STUDY.replace("{agent: ppo}", "{agent: ppo, settings: {agent: , env: }, sweep: }"),
        STUDY.replace("{agent: iqn}", "{agent: iqn, settings: , tasks: {Maintenance-v0: }}"),
    ],
)
def test_equivalent_files_give_the_same_plan(load, text):
    assert describe_plan(load(text)) == describe_plan(load(STUDY))


@pytest.mark.parametrize(
    "title", ["2024", "1.10", "no", "007", "1,000", "2024-01-02", r"Risk ${\alpha}$", "???"]
)
def test_a_title_is_parsed_as_a_string(load, title):
    assert load(STUDY.replace("Café", title)).study.title == title
    assert parse_words([f"title={title}"]) == {"title": title}


def test_row_names_are_parsed_as_strings(load):
    plan = load(
        STUDY.replace("my_iqn", "'0.10'").replace("ppo: {", "no: {").replace("r: ppo", "r: 'no'")
    )
    assert plan.rows == ["no", "0.10"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seeds:", "seds:", "did you mean 'seeds'"),
        ("hidden", "hiden", "row ppo: agent: unknown key 'hiden'"),
        ("seeds: 3", "seeds: 3\nseeds: 4", 'line 4: .*duplicate key "seeds"'),
        ("  steps: 4096", "  steps: 4096\n  agent.hidden: [9]", "agent.hidden.* twice"),
        ("seeds: 3", "seeds: [1, 1]", "twice"),
        ("seeds: 3", "seeds: 3\nformat: 2", "format version 2"),
        ("seeds: 3", "seeds: 3\nbaseline: pp", "did you mean 'ppo'"),
        ("{agent: ppo}", "{agent: ppo, tasks: {Maintenance: {}}}", "did you mean 'Maintenance-v0'"),
        ("higher: ppo", "higher: pp", "row in a claim"),
        ("my_iqn: {", "../up: {", "names a directory"),
        ("my_iqn: {", "PPO: {", "capitals"),
        ("  steps", "\tsteps", "line 5: .*cannot start any token"),
        ("  steps", "\xa0\xa0steps", "line 6: "),
        ("{agent: ppo}", "{agent:ppo}", "unknown key 'agent:ppo'"),
        ("Café", "Risk: a study", "line 1: mapping values are not allowed"),
        ("my_iqn: {", "0.10: {", "rows.*put it in quotes"),
        ("{agent: ppo}", "{agent: ppo, sweep: {agent.psi: [0,01, 0,05]}}", "0,05. is ambiguous"),
        ("{agent: ppo}", "{agent: ppo, sweep: {agent.psi: [0,5, 1,5]}}", "5 twice"),
        ("{agent: ppo}", "{agent: ppo, sweep: {agent.psi: [0.1, 0.10]}}", "0.1 twice"),
        ("{agent: ppo}", "{agent: ppo, sweep: {agent.psi: [true, false]}}", "expected a number"),
        ("seeds: 3", "seeds: yes", "list of seeds or a count"),
        ("seeds: 3", "seeds: [true, 2]", "expected a number"),
        ("4096", "true", "steps: expected a number"),
        ("4096", "on", "steps: expected a number"),
        ("4096", "100.000", "100.000 is ambiguous"),
        ("0.0001", "", "learning_rate"),
        ("seeds: 3", "seeds: 3\nprotocol: {episodes: 1,000}", "protocol: unknown key '0'"),
        ("seeds: 3", "seeds: 3\nprotocol: {episodes: 2,500}", "protocol: unknown key '500'"),
        ("4096", "4,096", "steps: 4,096 is ambiguous"),
        ("4096", "4 096", "steps: .*integer.*'4 096'"),
        ("seeds: 3", "seeds: 3\n" + EXPONENTIAL_ALIASES, "more than 100,000 values"),
        ("seeds: 3", "seeds: " + "[" * 200 + "]" * 200, "nested more than 32"),
        ("seeds: 3", "seeds: &own [*own]", "nested more than 32"),
        ("seeds: 3", "seeds: 3\n#" + "x" * 1_000_000, "larger than 1,000,000 bytes"),
        ("seeds: 3", "seeds: 60_000", "120,000 runs; the limit is 100,000"),
        ("seeds: 3", "seeds: 9\nprotocol: {episodes: 1e7}", "episodes; the limit is"),
        ("seeds: 3", "seeds: 3\ninputs: [nothing.csv]", "no file or directory nothing.csv"),
        ("seeds: 3", "seeds: 3\nconditions: {wet: {env.rain: 1}}", "condition wet: .*rain"),
        ("seeds: 3", "seeds: 3\nconditions: {long: {steps: 9}}", "condition long: unknown key"),
        ("seeds: 3", "seeds: 3\nconditions: {plain: {}}", "'plain'"),
        ("higher: ppo", "higher: ppo, condition: wet", "condition"),
        ("{agent: ppo}", "{agent: ppo, policy: directory}", "either an agent"),
        ("{agent: ppo}", "{policy: directory}", "row ppo: .*directory"),
        ("{agent: ppo}", "{policy: directory, settings: {steps: 9}}", "row ppo: .*unknown key"),
    ],
    ids=lambda value: value[:30],
)  # fmt: skip
def test_errors_give_the_file_and_the_cause(load, old, new, cause):
    with pytest.raises(InputError, match=rf"mine\.yaml.*{cause}"):
        check_evaluation(load(STUDY.replace(old, new)))
    assert not Path("out").exists()


def test_another_encoding_is_reported(load):
    with pytest.raises(InputError, match="not UTF-8"):
        load(STUDY.encode("cp1252"))


def test_key_value_arguments_are_parsed():
    words = "a=1e-4 b=[64,64] env.c=${x} env.d=#1 trainer.max_time=1:00:00:00 e=null f=010"
    assert parse_words(words.split()) == {
        "a": 1e-4,
        "b": [64, 64],
        "env": {"c": "${x}", "d": "#1"},
        "trainer": {"max_time": "1:00:00:00"},
        "e": None,
        "f": 10,
    }
    for word in "steps=1,000", "env.price=0,5", "agent.hidden=[1,024]", "a..b=1", "a." * 99 + "b=1":
        with pytest.raises(InputError, match=r"ambiguous|key=value|nested"):
            parse_words([word])


TEXTS = st.text("01.,e-_: yesno#$", max_size=6)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS


@given(st.dictionaries(st.sampled_from("abc"), SCALARS | st.lists(SCALARS, max_size=30)))
def test_dump_and_load_round_trip(content):
    assert yaml_input.load(yaml_input.dump(content)) == content


def list_paths(tree, prefix=()):
    children = enumerate(tree) if isinstance(tree, list) else tree.items()
    for key, value in children:
        yield (*prefix, key)
        if isinstance(value, dict | list):
            yield from list_paths(value, (*prefix, key))


FULL_STUDY = yaml_input.load(
    STUDY.replace("{agent: iqn}", "{agent: iqn, only: [Maintenance-v0], seeds: 2, objective: mean}")
    + "protocol: {episodes: 10}\nconditions: {calm: {env: {horizon: 3}}}\ninputs: []\n"
    + "budgets: {smoke: {seeds: 1}}\nvary: {env.horizon: [2, 3]}\ntuning: {trials: 2}\nformat: 1\n"
)
VALUES = st.recursive(
    SCALARS | st.floats() | st.text(max_size=4),
    lambda values: (
        st.lists(values, max_size=2)
        | st.dictionaries(
            st.sampled_from(["agent", "env", "a.b", "first", "count", 1]), values, max_size=2
        )
    ),
    max_leaves=3,
)


def load_or_reject(content):
    """Return the checked plan, or None if it raises `InputError`."""
    Path("mine.yaml").write_bytes(content)
    with suppress(InputError):
        check_evaluation(plan := Plan.load(Path("mine.yaml"), root=Path("out")))
        return plan


@settings(max_examples=300)
@given(st.sampled_from(list(list_paths(FULL_STUDY))), VALUES)
def test_any_value_at_any_key_is_read_as_written_or_rejected(path, value):
    content = deepcopy(FULL_STUDY)
    reduce(getitem, path[:-1], content)[path[-1]] = value
    if plan := load_or_reject(yaml_input.dump(content).encode()):
        steps = (content["settings"] or {}).get("steps") or 200_000
        assert plan.cells[0].spec.budget == int(steps) or "ppo" not in plan.rows


@settings(max_examples=300)
@given(st.integers(0, len(STUDY)), st.integers(0, 3), st.binary(max_size=3) | TEXTS.map(str.encode))
def test_any_edit_of_the_bytes_leaves_earlier_keys_alone_or_is_rejected(start, length, insertion):
    original = STUDY.encode()
    plan = load_or_reject(original[:start] + insertion + original[start + length :])
    if plan and start > original.index(b"rows:"):
        assert (plan.study.seeds, plan.study.title) == ([0, 1, 2], "Café")

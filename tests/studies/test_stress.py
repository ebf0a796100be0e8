"""A study under noise: its curves, its champions, and its cached scores."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from zoo.errors import InputError
from zoo.studies import scoring_job
from zoo.studies.command import run_study
from zoo.studies.evaluate import check_evaluation, evaluate_study
from zoo.studies.executor import Placement
from zoo.studies.register import register_study
from zoo.studies.train import train_rows
from zoo.tracking.store import open_store

IN_PROCESS = Placement(workers=1)
ENV_MODULE = """\
import gymnasium
import numpy as np

class Ledge(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -float(action[0]), True, False, {}

def still(observation):
    return np.zeros(1, np.float32)
"""
STUDY = """\
tasks: [{env: "ledge:Ledge", evaluation: {failure: "return_below:-0.2"}}]
seeds: 3
protocol: {episodes: 300, deterministic: true}
conditions: {noisy: {action_noise: 0.1}}
vary: {action_noise: [0, 0.1, 0.4]}
vary_episodes: 200
validation_condition: noisy
validation_episodes: 50
confirmation_episodes: 400
rows:
  ppo: {agent: ppo, settings: {steps: 64, agent.hidden: [4], data: {num_envs: 4, rollout_steps: 8}}}
  still: {policy: "ledge:still"}
"""


@pytest.fixture(autouse=True)
def _write_env_module():
    Path("ledge.py").write_text(ENV_MODULE)


def read_tables():
    return {path.stem: pd.read_parquet(path) for path in Path("out").glob("eval*/mine/*.parquet")}


def test_the_curve_of_failure_is_the_normal_tail_and_champions_get_new_episodes(load):
    plan = load(STUDY)
    run_study(plan, IN_PROCESS)
    curve = pd.read_csv("out/reports/figures/mine/stress.csv").query("row == 'still'")
    assert curve["episodes"].tolist() == [300, 300, 200]  # The conditions supply the first two.
    exact = np.array([0, norm.cdf(-2), norm.cdf(-0.5)])
    assert ((curve["failure_lo"] <= exact) & (exact <= curve["failure_hi"])).all()
    assert curve["failure_hi"].iloc[1] < curve["failure_lo"].iloc[2]
    assert len(pd.read_csv("out/reports/tables/mine.csv")) == 4
    page = Path("out/reports/README.md").read_text()
    assert "stress.png" in page
    assert "Each champion on new episodes" in page

    tables = read_tables()
    validation = tables["validation"]
    (champion,) = tables["champions"].itertuples()
    assert validation["variance"].between(0.005, 0.02).all()
    assert champion.seed == validation.sort_values("score")["seed"].iloc[-1]
    assert champion.variance == pytest.approx(0.01, rel=0.25)
    with open_store() as store:
        ((name, _),) = register_study(plan, store)
        tags = store.client.get_model_version_by_alias(name, "champion").tags
    assert tags["seed"] == str(champion.seed)
    assert (tags["validation.episodes"], tags["validation.confirmed.episodes"]) == ("50", "400")
    assert float(tags["validation.confirmed.failure_hi"]) == champion.failure_hi


def test_a_policy_is_scored_again_only_when_something_has_changed(load, monkeypatch, restart):
    evaluated_seeds = set()
    evaluate_condition = scoring_job._evaluate_condition

    def record_and_evaluate(policy, job, seed, condition):
        evaluated_seeds.add(seed)
        return evaluate_condition(policy, job, seed, condition)

    def list_evaluated_seeds(text, seeds=2, **options):
        evaluated_seeds.clear()
        plan = load(text, seeds=seeds)
        train_rows(plan, plan.rows, IN_PROCESS)
        evaluate_study(plan, IN_PROCESS, **options)
        return evaluated_seeds

    monkeypatch.setattr(scoring_job, "_evaluate_condition", record_and_evaluate)
    text = re.sub(r"episodes: \d+", "episodes: 4", STUDY.partition("  still")[0])
    assert list_evaluated_seeds(text, seeds=1) == {0}
    assert list_evaluated_seeds(text) == {1}
    cached_tables = read_tables()
    assert list_evaluated_seeds(text, ignore_cache=True) == {0, 1}
    for name, table in read_tables().items():
        pd.testing.assert_frame_equal(table, cached_tables[name])
    assert list_evaluated_seeds(text) == set()
    for old, new in ("{episodes: 4", "{episodes: 5"), ("0.4]", "0.5]"), ("-0.2", "-0.3"):
        text = text.replace(old, new)
        assert list_evaluated_seeds(text) == {0, 1}
    Path("ledge.py").write_text(ENV_MODULE.replace("-float", "float"))
    restart()
    evaluated_seeds.clear()
    evaluate_study(load(text, seeds=2), IN_PROCESS)
    assert evaluated_seeds == {0, 1}
    assert len(list(Path("out/.staging/mine/.scores").iterdir())) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("condition: noisy", "condition: noisey", "did you mean 'noisy'"),
        ("[0, 0.1, 0.4]", "[0, -1]", "vary: action_noise is a level"),
        ("[0, 0.1, 0.4]", "[0.1, 0.1]", "given twice"),
        ("vary: {action_noise", "vary: {env.slope", "vary: .*slope"),
        ("agent: ppo,", "agent: ppo, sweep: {agent.clip: [0.1]},", "but not both"),
    ],
)
def test_an_invalid_study_is_rejected_before_training(load, old, new, message):
    with pytest.raises(InputError, match=message):
        check_evaluation(load(STUDY.replace(old, new)))


def test_seeds_can_start_at_an_offset(load):
    assert load(STUDY, seeds={"first": 20, "count": 3}).study.seeds == [20, 21, 22]
    with pytest.raises(InputError, match=r"seeds: .*first: 100"):
        load(STUDY, seeds={"from": 20, "count": 3})

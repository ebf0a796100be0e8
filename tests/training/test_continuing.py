"""Starting from a stored policy, and training a finished run longer."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, SMALL_PPO, fit, same_weights
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback

import zoo
from zoo.agents.ppo.agent import PPO
from zoo.errors import InputError
from zoo.policy.store import save_policy
from zoo.training.resolve import resolve_run
from zoo.training.run_directory import RunDirectory
from zoo.training.train import train_run

FIXTURES = Path(__file__).parent / "format_1"
TRAINING_SETTINGS = {
    "ppo": SMALL_PPO | {"steps": 4000},
    "iqn": {"steps": 2000, "agent": {"hidden": [16], "learning_rate": 0.01}},
    "iqn-static": {"steps": 2000, "agent": {"hidden": [16], "learning_rate": 0.01}},
    "ac": {"episodes": 300, "agent.actor_step": 1},
}


@pytest.mark.parametrize("name", TRAINING_SETTINGS)
def test_init_loads_the_weights_and_the_architecture(name):
    save_policy(fit(name, "Match-v0", TRAINING_SETTINGS[name]).policy, "first")
    short_run = {"episodes": 1} if name == "ac" else {"steps": 128, "agent.learning_rate": 1e-5}
    untrained, initialized = (
        fit(name, "Match-v0", short_run, init=init) for init in (None, Path("first"))
    )
    assert zoo.evaluate(untrained.policy).mean < -0.3
    assert zoo.evaluate(initialized.policy).mean > -0.1
    assert (
        initialized.settings.architecture()
        == resolve_run(name, "Match-v0", TRAINING_SETTINGS[name]).agent.architecture()
    )


def test_the_first_update_of_a_low_noise_policy_has_a_small_kl():
    divergences = []
    callback = LambdaCallback(
        on_train_batch_end=lambda _, agent, *__: divergences.append(
            agent.latest_metrics["approx_kl"]
        )
    )
    trained = ROOT / "models" / "mujoco" / "Hopper-v5" / "ppo" / "seed-40"
    fit(
        "ppo",
        "Hopper-v5",
        steps=4096,
        data={"rollout_steps": 128},
        init=trained,
        callbacks=[callback],
    )
    assert divergences[0] < 1e-6 < divergences[1] < 0.2  # at the full rate it is above 10


def test_an_incompatible_initial_policy_is_rejected():
    save_policy(fit("ppo", "CartPole-v1", SMALL_PPO, steps=32).policy, "first")
    for name, env in ("iqn", "CartPole-v1"), ("ppo", "Acrobot-v1"):
        with pytest.raises(InputError, match=r"init: .* does not fit"):
            fit(name, env, init="first")


def test_a_larger_budget_resumes_from_the_final_checkpoint():
    zoo.train("ppo", "CartPole-v1", SMALL_PPO, steps=1024, out="run")
    initial_curve = RunDirectory(Path("run")).read_curve()
    shorter = zoo.load_policy("run")
    assert same_weights(PPO.load_from_checkpoint("run/checkpoint.pt").policy, shorter)
    longer = zoo.train("ppo", "CartPole-v1", SMALL_PPO, steps=2048, out="run")
    curve = RunDirectory(Path("run")).read_curve()
    assert curve[:4] == initial_curve
    assert [point["steps"] for point in curve[4:]] == [1280, 1536, 1792, 2048]
    assert (longer.origin["steps"], longer.network.inputs.count) == (2048, 2048)
    with pytest.raises(InputError, match="steps=2048, not 1024"):
        zoo.train("ppo", "CartPole-v1", SMALL_PPO, steps=1024, out="run")


def test_a_finished_run_of_format_1_resumes_from_its_policy():
    shutil.copytree(FIXTURES / "ppo-downside-finished", "run")
    origin = json.loads(Path("run/policy.json").read_text())["origin"]
    settings = {key: origin[key] for key in ("agent", "data")}
    policy = zoo.train("ppo-downside", "Pendulum-v1", settings, steps=384, out="run")
    assert policy.origin["steps"] == 384
    assert [point["steps"] for point in RunDirectory(Path("run")).read_curve()] == [320, 384]


def test_an_unfinished_run_of_format_1_ends_where_that_release_did():
    shutil.copytree(FIXTURES / "ppo-downside", "run")
    stored = json.loads(Path("run/.unfinished/settings.json").read_text())
    settings = {key: stored[key] for key in ("steps", "agent", "data")}
    actual = zoo.train("ppo-downside", "Pendulum-v1", settings, out="run").tensors()
    for name, expected in zoo.load_policy(FIXTURES / "ppo-downside-finished").tensors().items():
        assert actual[name] == pytest.approx(expected, abs=2e-5), name


def test_early_stopping_finishes_a_run():
    stopper = EarlyStopping("mean", min_delta=1e9, mode="max")
    spec = resolve_run(
        "ppo", "CartPole-v1", SMALL_PPO, {"steps": 10_240, "trainer.callbacks": [stopper]}
    )
    train_run(spec, Path("run"))
    assert RunDirectory(Path("run")).read_record()["steps"] == 8 * 256
    assert RunDirectory(Path("run")).finished

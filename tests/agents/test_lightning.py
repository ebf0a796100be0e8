"""Lightning's features, on an on-policy and an off-policy agent."""

import copy
import csv
import pickle
from datetime import timedelta
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from helpers import same_weights, state_of
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import (
    EarlyStopping,
    LambdaCallback,
    LearningRateFinder,
    ModelCheckpoint,
)
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from own_agents import OwnConstructor, TwoOptimisers

import zoo
from zoo.agents.dsac.agent import DSAC
from zoo.agents.ppo.agent import PPO
from zoo.agents.quantile.agent import QuantileAgent
from zoo.agents.quantile.static import StaticCVaRAgent
from zoo.data.replay import ReplayDataModule
from zoo.data.rollout import RolloutDataModule
from zoo.data.settings import ReplaySettings, RolloutSettings
from zoo.errors import InputError, TrainingError

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
TASK = zoo.Task("zoo/Maintenance-v0", {"horizon": 6})
STEPS = 1280
BATCHES = 20
OBSERVATIONS = np.array([[time, wear] for time in range(6) for wear in range(6)], np.float32)
SETTINGS = {
    PPO: {"penalty": "direct", "psi": 0.05, "epochs": 2, "activation": "relu", "gamma": 0.9},
    QuantileAgent: {"risk": "cvar:0.3", "levels": 8, "batch_size": 16, "gamma": 0.9},
}


@pytest.fixture(params=SETTINGS, ids=["rollout", "replay"])
def agent_class(request):
    return request.param


def create_agent(agent_class, seed=0, task=TASK, **changes):
    settings = next(values for base, values in SETTINGS.items() if issubclass(agent_class, base))
    return agent_class(task, {"hidden": [8], "learning_rate": 0.02, **settings, **changes}, seed)


def create_datamodule(agent, steps=STEPS):
    sizes = {"num_envs": 8, "rollout_steps": 8}
    if isinstance(agent, PPO):
        return RolloutDataModule(agent.task, steps, RolloutSettings(**sizes))
    settings = ReplaySettings(**sizes, steps_per_update=32, warmup_steps=0)
    return ReplayDataModule(agent.task, steps, settings)


def create_trainer(*callbacks, **options):
    silent_options = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    has_checkpoint_callback = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    options = {
        "max_epochs": 1,
        "enable_checkpointing": has_checkpoint_callback,
        **silent_options,
        **options,
    }
    return Trainer(accelerator="cpu", callbacks=list(callbacks), **options)


def fit_agent(agent, *callbacks, steps=STEPS, ckpt_path=None, **options):
    trainer = create_trainer(*callbacks, **options)
    trainer.fit(agent, create_datamodule(agent, steps), ckpt_path=ckpt_path)
    return trainer


def compute_outputs(policy):
    probabilities = policy.probabilities(OBSERVATIONS)
    return (
        policy.predict_quantiles(OBSERVATIONS, policy.initial_memory(36))
        if probabilities is None
        else probabilities
    )


def test_a_checkpoint_loads_as_the_same_agent(agent_class):
    agent = create_agent(agent_class, seed=3)
    fit_agent(agent, steps=256).save_checkpoint("agent.ckpt")
    loaded = agent_class.load_from_checkpoint("agent.ckpt")
    assert (loaded.settings, loaded.seed) == (agent.settings, 3)
    assert loaded.task.describe() == TASK.describe()
    np.testing.assert_array_equal(compute_outputs(loaded.policy), compute_outputs(agent.policy))
    np.testing.assert_array_equal(loaded(OBSERVATIONS), agent(torch.tensor(OBSERVATIONS)))
    assert (
        agent_class.load_from_checkpoint("agent.ckpt", learning_rate=0.5).settings.learning_rate
        == 0.5
    )


def test_a_subclass_with_its_own_constructor_keeps_its_settings():
    agent = create_agent(OwnConstructor)
    fit_agent(agent, steps=128).save_checkpoint("agent.ckpt")
    assert OwnConstructor.load_from_checkpoint("agent.ckpt").settings == agent.settings
    with pytest.raises(RuntimeError, match="Missing key"):
        StaticCVaRAgent.load_from_checkpoint("agent.ckpt")


def test_a_factory_has_to_be_passed_again(agent_class):
    factory = lambda: gymnasium.make("CartPole-v1")  # noqa: E731
    fit_agent(create_agent(agent_class, task=factory), steps=64).save_checkpoint("agent.ckpt")
    with pytest.raises(InputError, match="task="):
        agent_class.load_from_checkpoint("agent.ckpt")
    assert agent_class.load_from_checkpoint("agent.ckpt", task=factory).settings.gamma == 0.9


def test_corrupt_checkpoint_error_names_the_file(agent_class):
    fit_agent(create_agent(agent_class, hidden=[64, 64]), steps=64).save_checkpoint("agent.ckpt")
    content = bytearray(Path("agent.ckpt").read_bytes())
    content[12_000:16_096] = bytes(4096)
    Path("agent.ckpt").write_bytes(content)
    with pytest.raises(TrainingError, match=r"agent\.ckpt is damaged"):
        agent_class.load_from_checkpoint("agent.ckpt")


def test_the_whole_budget_is_used_and_a_checkpoint_resumes_exactly(agent_class):
    checkpoint_callback = ModelCheckpoint("saved", "{step}", every_n_train_steps=10, save_top_k=-1)
    uninterrupted = create_agent(agent_class)
    resumed = create_agent(agent_class)
    trainer = fit_agent(uninterrupted, checkpoint_callback)
    assert (trainer.global_step, trainer.datamodule.steps) == (BATCHES, STEPS)
    fit_agent(resumed, ckpt_path="saved/step=10.ckpt")
    assert same_weights(resumed.policy, uninterrupted.policy)


def test_validate_and_test_report_episode_metrics(agent_class):
    agent = create_agent(agent_class, task="CartPole-v1")
    (tested,) = create_trainer().test(agent, verbose=False)
    alpha = agent.settings.tail_mass
    expected = zoo.evaluate(agent.policy, episodes=100, alpha=alpha)
    assert alpha == (0.1 if agent_class is PPO else 0.3)
    assert tested == pytest.approx(
        {f"test/{name}": getattr(expected, name) for name in ("mean", "variance", "cvar")}, rel=1e-5
    )
    (validated,) = create_trainer().validate(agent, create_datamodule(agent), verbose=False)
    assert validated["val/cvar"] < validated["val/mean"] != tested["test/mean"]


@pytest.mark.parametrize("monitor", ["val/cvar", "mean"])
def test_early_stopping_stops(agent_class, monitor):
    trainer = fit_agent(
        create_agent(agent_class), EarlyStopping(monitor, min_delta=1e9, mode="max")
    )
    assert trainer.global_step == 4


def test_the_best_checkpoint_is_kept_and_validating_changes_no_weight(agent_class):
    scores = []
    checkpoint_callback = ModelCheckpoint("best", monitor="val/mean", mode="max")

    def record_score(trainer, agent):
        if not trainer.sanity_checking:
            scores.append(trainer.callback_metrics["val/mean"].item())

    validated = create_agent(agent_class)
    reference = create_agent(agent_class)
    fit_agent(validated, checkpoint_callback, LambdaCallback(on_validation_end=record_score))
    assert len(scores) == BATCHES
    assert len(set(scores)) > 1
    best = agent_class.load_from_checkpoint(checkpoint_callback.best_model_path)
    assert create_trainer().validate(best, verbose=False)[0]["val/mean"] == max(scores)
    fit_agent(reference)
    assert same_weights(validated.policy, reference.policy)


def test_hooks_run_at_each_update_and_can_modify_gradients(agent_class):
    class GradientZeroer(Callback):
        def __init__(self):
            self.calls = []

        def on_before_zero_grad(self, *_):
            self.calls.append("zero")

        def on_before_backward(self, trainer, agent, loss):
            self.calls.append("before" if loss.requires_grad and loss.ndim == 0 else "")

        def on_after_backward(self, trainer, agent):
            self.calls.append("after" if get_mlp(agent).weight0.grad.any() else "")

        def on_before_optimizer_step(self, trainer, agent, optimizer):
            self.calls.append("step")
            get_mlp(agent).weight0.grad.zero_()

    agent = create_agent(agent_class)
    callback = GradientZeroer()
    before = get_mlp(agent).weight0.clone(), get_mlp(agent).bias0.clone()
    fit_agent(agent, callback, steps=256)
    assert callback.calls == ["zero", "before", "after", "step"] * 8
    assert get_mlp(agent).weight0.equal(before[0])
    assert not get_mlp(agent).bias0.equal(before[1])


def get_mlp(agent):
    return agent.policy.network.trunk.mlp


def test_only_frozen_parameters_are_unchanged(agent_class):
    agent = create_agent(agent_class)
    frozen = ["actor.trunk.mlp.bias0", "critics.value.trunk.mlp.weight1"]
    frozen = (
        frozen if agent_class is PPO else ["online.trunk.mlp.bias0", "online.embedding.weight0"]
    )
    for name in frozen:
        agent.get_parameter(name).requires_grad_(False).normal_()
    before = state_of(agent)
    fit_agent(agent, steps=256)
    unchanged = [
        name for name, parameter in agent.named_parameters() if parameter.equal(before[name])
    ]
    assert unchanged == frozen

    agent.freeze()
    with pytest.raises(InputError, match="every parameter"):
        fit_agent(agent)


def test_several_optimizers_keep_their_rates_and_schedulers(agent_class):
    class SplitOptimizers(agent_class):
        def configure_optimizers(self):
            trained = [weights for weights in self.parameters() if weights.requires_grad]
            first = torch.optim.SGD(trained[::2], 0)
            second = torch.optim.SGD(trained[1::2], 0.1)
            return [first, second], [torch.optim.lr_scheduler.ExponentialLR(second, 0.5)]

    agent = create_agent(SplitOptimizers)
    before = get_mlp(agent).weight0.clone(), get_mlp(agent).bias0.clone()
    trainer = fit_agent(agent, steps=256)
    assert get_mlp(agent).weight0.equal(before[0])
    assert not get_mlp(agent).bias0.equal(before[1])
    assert trainer.optimizers[1].param_groups[0]["lr"] == 0.1 * 0.5**3


def test_lightning_optimizer_wrappers_update_all_parameters():
    agent = create_agent(TwoOptimisers, penalty="none", psi=0)
    before = state_of(agent)
    fit_agent(agent, steps=256)
    assert not any(parameter.equal(before[name]) for name, parameter in agent.named_parameters())


@pytest.mark.parametrize("assign", [False, True])
def test_the_policy_follows_a_loaded_state(agent_class, assign):
    agent = create_agent(agent_class)
    other = create_agent(agent_class, seed=1)
    fit_agent(other, steps=256)
    for weights in other.policy.network.parameters():
        weights.data.normal_(generator=torch.Generator().manual_seed(2))
    assert (agent(OBSERVATIONS) != other(OBSERVATIONS)).any()
    agent.load_state_dict(other.state_dict(), assign=assign)
    np.testing.assert_array_equal(agent(OBSERVATIONS), other(OBSERVATIONS))
    np.testing.assert_array_equal(compute_outputs(agent.policy), compute_outputs(other.policy))


def test_copied_agents_have_independent_weights(agent_class):
    agent = create_agent(agent_class)
    expected = compute_outputs(agent.policy)
    for clone in copy.deepcopy(agent), pickle.loads(pickle.dumps(agent)):
        np.testing.assert_array_equal(compute_outputs(clone.policy), expected)
        get_mlp(clone).bias0.data += 1
        assert (compute_outputs(clone.policy) != expected).any()
    np.testing.assert_array_equal(compute_outputs(agent.policy), expected)


def test_forward_hook_runs_in_inference_and_training(agent_class):
    agent = create_agent(agent_class)
    modes = set()
    get_mlp(agent).register_forward_hook(lambda *_: modes.add(torch.is_grad_enabled()))
    agent.policy.act([0, 0])
    assert modes == {False}
    fit_agent(agent, steps=64)
    assert modes == {False, True}


def test_float64_agent_trains(agent_class):
    agent = create_agent(agent_class).double()
    before = get_mlp(agent).weight0.clone()
    fit_agent(agent, steps=128)
    assert get_mlp(agent).weight0.dtype == torch.float64
    assert not get_mlp(agent).weight0.equal(before)


def test_loggers_get_the_diagnostics_by_environment_step(agent_class):
    fit_agent(create_agent(agent_class), logger=CSVLogger("logs", version=0), steps=256)
    rows = list(
        csv.DictReader(Path("logs/lightning_logs/version_0/metrics.csv").read_text().splitlines())
    )
    assert [row["step"] for row in rows] == ["64", "128", "192", "256"]
    last = {name: float(value) for name, value in rows[-1].items() if value}
    if agent_class is PPO:
        assert last["psi"] == 0.05
        assert 0 < last["entropy"] < np.log(2)
        assert 0 < last["approx_kl"] < 1
        assert 0 <= last["clip_fraction"] < 1
        assert last["explained_variance"] < 1
        assert min(last[f"{k}/{n}"] for k in ("loss", "grad_norm") for n in ("value", "risk")) > 0
        assert last["loss/policy"]
    else:
        assert last["alpha"] == 0.3
        assert min(last["loss/quantile"], last["grad_norm/online"], last["epsilon"]) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "bf16-mixed"}, "precision=32"),
        ({"gradient_clip_val": 1}, "gradient clipping is not supported"),
        ({"accumulate_grad_batches": 2}, "accumulation is not supported"),
    ],
)
def test_unsupported_trainer_options_are_rejected(agent_class, options, message):
    with pytest.raises(Exception, match=message):
        fit_agent(create_agent(agent_class), **options)


def test_wrong_datamodule_is_rejected():
    with pytest.raises(InputError, match="ReplayDataModule"):
        create_trainer().fit(create_agent(QuantileAgent), RolloutDataModule(TASK, 64))


@pytest.mark.parametrize(
    ("interval", "expected_steps"),
    [("00:00:10:00", [4]), ({"seconds": 0}, [1, 2, 3, 4]), (timedelta(0), [1, 2, 3, 4])],
)
def test_validation_interval_can_be_a_duration(interval, expected_steps):
    steps = []

    def record_step(trainer, agent):
        if not trainer.sanity_checking:
            assert "val/cvar" in trainer.callback_metrics
            steps.append(trainer.global_step)

    callback = LambdaCallback(on_validation_end=record_step)
    fit_agent(create_agent(PPO), callback, steps=256, val_check_interval=interval)
    assert steps == expected_steps


@pytest.mark.parametrize("interval", ["00:00:00:00", 1])
def test_early_stopping_acts_after_each_validation_of_an_interval(interval):
    early_stopping = EarlyStopping("val/cvar", min_delta=1e9, mode="max")
    assert (
        fit_agent(create_agent(PPO), early_stopping, val_check_interval=interval).global_step == 4
    )


def test_validation_interval_cannot_be_a_duration_on_several_ranks():
    trainer = create_trainer(val_check_interval="00:00:10:00", devices=2, strategy="ddp")
    agent = create_agent(PPO)
    agent.trainer = trainer
    with pytest.raises(InputError, match="duration with several ranks"):
        agent.configure_callbacks()


def create_search_case(name):
    """Return an agent and its DataModule, whose budget has fewer batches than the search."""
    if name == "dsac":
        agent = DSAC("Pendulum-v1", hidden=[8], batch_size=16)
    elif name == "iqn-static":
        agent = create_agent(StaticCVaRAgent, thresholds=8)
    else:
        agent = create_agent({"ppo": PPO, "iqn": QuantileAgent}[name])
    if name == "ppo":
        return agent, create_datamodule(agent, 256)
    settings = ReplaySettings(num_envs=8, rollout_steps=8, steps_per_update=32, warmup_steps=128)
    return agent, ReplayDataModule(agent.task, 512, settings)


@pytest.mark.parametrize("name", ["ppo", "iqn", "iqn-static", "dsac"])
def test_lr_find_sweeps_the_rates_and_leaves_training_unchanged(name):
    agent, data = create_search_case(name)
    trainer = create_trainer()
    search = {"min_lr": 1e-5, "max_lr": 0.1, "num_training": 20, "update_attr": False}
    results = Tuner(trainer).lr_find(agent, datamodule=data, **search).results
    np.testing.assert_allclose(results["lr"][1:], np.geomspace(1e-5, 0.1, 21)[2:])
    assert results["loss"][1] == pytest.approx(results["loss"][0], rel=1e-3)
    assert 0 < results["loss"][-1] < results["loss"][2]

    trainer.fit(agent, data)
    reference, reference_data = create_search_case(name)
    create_trainer().fit(reference, reference_data)
    assert data.finished
    assert same_weights(agent.policy, reference.policy)


def test_the_suggested_rate_is_trained_with_and_stored():
    agent, data = create_search_case("ppo")
    trainer = create_trainer()
    rate = Tuner(trainer).lr_find(agent, datamodule=data, max_lr=0.1, num_training=40).suggestion()
    assert 1e-4 < rate < 0.1
    trainer.fit(agent, data)
    trainer.save_checkpoint("agent.ckpt")
    assert trainer.optimizers[0].param_groups[0]["initial_lr"] == rate != 0.02
    assert PPO.load_from_checkpoint("agent.ckpt").settings.learning_rate == rate


def test_the_learning_rate_finder_works_as_a_callback():
    finder = LearningRateFinder(max_lr=0.1, num_training_steps=40)
    trainer = fit_agent(create_agent(PPO), finder, steps=256)
    assert trainer.datamodule.finished
    assert trainer.optimizers[0].param_groups[0]["initial_lr"] == finder.optimal_lr.suggestion()


@pytest.mark.parametrize("flush_interval", [100, 10**9])
def test_csv_logger_has_each_row_before_the_next_batch(agent_class, flush_interval):
    path = Path("logs/lightning_logs/version_0/metrics.csv")
    row_counts = []

    def count_rows(*_):
        row_counts.append(len(path.read_text().splitlines()) - 1 if path.exists() else 0)

    logger = CSVLogger("logs", version=0, flush_logs_every_n_steps=flush_interval)
    fit_agent(
        create_agent(agent_class),
        LambdaCallback(on_train_batch_start=count_rows),
        logger=logger,
        steps=256,
    )
    assert row_counts == [0, 1, 2, 3]

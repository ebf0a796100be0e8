"""Objectives, constraints and action masks."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.wrappers import TransformReward
from helpers import SMALL_PPO, fit
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from lightning.pytorch.callbacks import EarlyStopping

import zoo
from zoo import Task, risk
from zoo.deploy.onnx import export_onnx
from zoo.errors import InputError, TrainingError
from zoo.policy.store import save_policy
from zoo.risk.utility import derive_utility
from zoo.tracking.packaging import save_model
from zoo.tracking.store import import_mlflow
from zoo.training.resolve import resolve_run
from zoo.training.run_directory import RunDirectory
from zoo.training.train import train_run
from zoo.training.verdicts import check_constraints

SHORT_RUN = SMALL_PPO | {"steps": 16_000}


def test_the_utilities_of_cvar_and_of_the_entropic_measure():
    returns = torch.arange(1.0, 101).double()
    u = derive_utility(risk.CVaR(0.1), returns.flip(0))
    points = torch.tensor([-50, 3.5, 10, 70, 500]).double()
    assert u.threshold == 10
    torch.testing.assert_close(u(points) - u(points[2:3]), (points - 10).clamp(max=0) / 0.1)
    slopes = derive_utility(risk.Entropic(0.05), returns).slopes
    torch.testing.assert_close(slopes, 100 * torch.softmax(-0.05 * returns, 0))


@pytest.mark.parametrize(
    "specification", ["cvar:0.3", "evar:0.3", "mean-variance:0.1", "wang:-1", "blend:0.4:pow:-2"]
)
@given(perturbation=arrays(float, 12, elements=st.floats(0, 1)))
def test_expected_utility_matches_the_measure_to_first_order(specification, perturbation):
    measure = risk.parse(specification)
    returns = torch.tensor(np.random.default_rng(0).normal(size=12))
    u = derive_utility(measure, returns)
    lower = returns - 1e-6 * torch.tensor(perturbation)
    expected = float(measure(lower) - measure(returns))
    assert (u(lower) - u(returns)).mean().item() == pytest.approx(expected, abs=1e-10)
    assert risk.parse(str(measure)) == measure


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_cvar_objective_uses_memory_at_any_reward_scale(unit):
    """No policy without a memory exceeds a CVaR of 1 on this environment."""
    task = Task(lambda: TransformReward(gymnasium.make("zoo/TwoFlips-v0"), lambda r: unit * r))
    policy = fit("ppo", task, SHORT_RUN, agent={"objective": "cvar:0.5"}).policy
    assert policy.deterministic
    assert zoo.evaluate(policy, task, alpha=0.5).cvar / unit > 1.35


class MeanMinusStd(risk.RiskMeasure):
    def __call__(self, returns, weights=None):
        return risk.mean(returns) - risk.variance(returns) ** 0.5


@pytest.mark.parametrize(
    ("objective", "arm"),
    [
        ("mean", 1),
        ("entropic:0.2", 1),
        ("entropic:2", 0),
        ("blend:0.25:cvar:0.2", 1),
        ("blend:0.75:cvar:0.2", 0),
        ("evar:0.3", 0),
        (MeanMinusStd(), 0),
    ],
)
def test_each_objective_selects_its_optimal_arm(objective, arm):
    """One arm pays 1, and the other 0 or 4."""
    assert (risk.parse(objective)(np.array([0.0, 4])) > 1) == arm
    task = Task("Bandit-v0", {"bonus": 1})
    policy = fit("ppo", task, SMALL_PPO, steps=6000, agent={"objective": objective}).policy
    assert policy.step(0, None, deterministic=True) == arm


class Shortcut(gymnasium.Env):
    """Action 1 pays 1, and costs 2 with probability 0.5. Only a time limit ends it."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, action, False, False, {"cost": 2.0 * (action and self.np_random.random() < 0.5)}


gymnasium.register("Shortcut-v0", Shortcut, max_episode_steps=2)


@pytest.mark.parametrize(
    ("name", "bound", "compute_level", "best"),
    [
        ("failure", 0.36, lambda p: 1 - (1 - p / 2) ** 2, 0.8),
        ("cost", 0.5, lambda p: 2 * p, 0.5),
    ],
)
def test_constraint_is_satisfied_with_at_least_half_the_optimal_return(
    name, bound, compute_level, best
):
    agent = fit(
        "ppo",
        "Shortcut-v0",
        SHORT_RUN,
        steps=32_000,
        agent={f"max_{name}": bound, "learning_rate": 1e-3},
    )
    probability = agent.policy.probabilities(agent.policy.encode([0]))[0, 1]
    assert compute_level(probability) <= bound
    assert 2 * probability > 0.5 * best
    evidence = agent.findings["limits"][name]
    assert evidence["holds"]
    assert evidence["estimate"] == pytest.approx(compute_level(probability), rel=0.2)


def test_infeasible_constraint_raises_and_saves_the_policy():
    settings = {"steps": 512, "failure": "return_below:9", "agent.max_failure": 0.2}
    for _ in range(2):
        with pytest.raises(TrainingError, match=r"limit of 0\.2 was not shown to hold"):
            zoo.train("ppo", "zoo/TwoFlips-v0", settings, out="run")
    assert zoo.load_policy("run").act([0]) in (0, 1)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"objective": "var:0.1"}, "no slope.*cvar:0.1"),
        ("CartPole-v1", {"objective": "blend:0.5:var:0.1"}, "no slope"),
        ("CartPole-v1", {"objective": "blend:cvar:0.1"}, "like blend:0.5:cvar:0.1"),
        ("CartPole-v1", {"objective": "mean", "gamma": 0.9}, "undiscounted"),
        (
            "CartPole-v1",
            {"objective": "mean", "penalty": "direct", "psi": 1},
            "replaces the penalty",
        ),
        ("CartPole-v1", {"max_failure": 0.1}, "failure=RULE"),
        ("CartPole-v1", {"max_cost": 1}, "does not report"),
        ("zoo/Portfolio-v0", {"max_failure": 3}, "less than 1"),
    ],
)
def test_invalid_settings_are_rejected(env, settings, message):
    with pytest.raises(InputError, match=message):
        resolve_run("ppo", env, {"agent": settings})


@pytest.mark.parametrize("limits", [{}, {"max_failure": 0.5, "max_cost": 1}])
def test_objective_and_constraints_resume_exactly(limits):
    keys = {"steps": 2560, "agent": limits, "env.horizon": 5}
    spec = resolve_run("ppo-cvar", "zoo/Portfolio-v0", SMALL_PPO, keys)
    train_run(spec, Path("uninterrupted"))
    with pytest.raises(SystemExit):
        train_run(
            spec,
            Path("resumed"),
            on_progress=lambda progress, _: progress > 0.7 and os.kill(os.getpid(), signal.SIGTERM),
        )
    train_run(spec, Path("resumed"))
    for name in "weights.safetensors", "curve.csv":
        assert Path("resumed", name).read_bytes() == Path("uninterrupted", name).read_bytes()
    records = [
        RunDirectory(Path(name)).read_record().get("limits", {})
        for name in ("uninterrupted", "resumed")
    ]
    assert records[0] == records[1]
    assert len(records[0]) == len(limits)


def test_environment_without_episode_ends_is_rejected_early():
    with pytest.raises(TrainingError, match=r"env\.max_episode_steps"):
        fit("ppo-cvar", "Faulty-v0", SMALL_PPO, steps=2048)


def export_policy(policy):
    """Return `policy` as an MLflow model and as an ONNX session."""
    save_policy(policy, "policy")
    Path("scratch").mkdir()
    export_onnx(policy, Path("policy.onnx"))
    model = import_mlflow().pyfunc.load_model(str(save_model(Path("policy"), Path("scratch"))))
    return model, onnxruntime.InferenceSession("policy.onnx")


@pytest.mark.parametrize("env", ["zoo/Maintenance-v0", "zoo/Execution-v0"])
def test_onnx_samples_like_a_constrained_policy(env):
    keys = {"steps": 256, "failure": "return_below:-99", "agent.max_failure": 0.5}
    policy = fit("ppo", env, SMALL_PPO, keys).policy
    export_onnx(policy, Path("policy.onnx"))
    observations = np.ones((4000, 2), np.float32)
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(
        None, {"observation": observations}
    )
    expected = policy.decode(
        policy.choose(observations, np.random.default_rng(0), policy.initial_memory(4000))
    )
    assert expected.std() > 0.1
    assert (exported.mean(), exported.std()) == pytest.approx(
        (expected.mean(), expected.std()), abs=0.05
    )


def test_early_stopping_still_checks_the_constraint():
    early_stopping = EarlyStopping("mean", min_delta=1e9, mode="max")
    agent = fit("ppo", "Shortcut-v0", SHORT_RUN, agent={"max_cost": 9}, callbacks=[early_stopping])
    assert not agent.trainer.datamodule.finished
    assert agent.findings["limits"]["cost"]["holds"]


def test_an_episode_is_the_same_from_python_the_registry_and_onnx():
    policy = fit("ppo-cvar", "zoo/Execution-v0", SMALL_PPO, steps=2560).policy
    policy.load_tensors(policy.tensors() | {"plan.deterministic": np.ones(())})
    model, session = export_policy(policy)
    env = gymnasium.make("zoo/Execution-v0")
    observation, _ = env.reset(seed=0)
    reward = None
    memory_inputs = {}
    memory = np.full((1, 2), np.nan)
    for _ in range(10):
        action = policy.step(observation, reward)
        prediction = model.predict({"observation": observation[None], **memory_inputs})
        feed = {"observation": observation[None], "memory": memory, "reward": [reward or 0]}
        exported, memory = session.run(
            None, {name: np.float32(value) for name, value in feed.items()}
        )
        np.testing.assert_allclose([prediction["action"][0], exported[0]], [action] * 2, atol=1e-5)
        observation, reward, *_ = env.step(action)
        memory_inputs = {"memory": prediction["memory"], "reward": np.array([reward])}


class MaskChecker(gymnasium.Wrapper):
    """Taxi that raises on a masked action."""

    def reset(self, **options):
        observation, self.info = super().reset(**options)
        return observation, self.info

    def step(self, action):
        assert self.info["action_mask"][action]
        *step, self.info = super().step(action)
        return *step, self.info


@pytest.mark.parametrize(
    "name", ["ppo", "ppo-cvar", "iqn", "qrdqn", "iqn-static", "vpac", "vaac", "offpolicy-vpac"]
)
def test_no_agent_takes_a_masked_action(name):
    task = Task("Taxi", {"max_episode_steps": 20}, [MaskChecker])
    neural_settings = {"steps": 512, "agent.hidden": [8], "data.num_envs": 2}
    policy = fit(
        name, task, neural_settings if name.startswith(("ppo", "iqn", "qr")) else {"episodes": 20}
    ).policy
    zoo.evaluate(policy, task, episodes=10)
    with pytest.raises(InputError, match="pass each step's mask"):
        policy.act(7)


def test_compiled_loop_and_exact_metrics_apply_masks():
    """Only a masked action costs 10 on Taxi, and every other step costs 1."""
    task = Task("Taxi", {"max_episode_steps": 20})
    agent = fit("offpolicy-ac", task, episodes=200)
    assert not agent.learner.q[~task.table.masks].any()
    assert zoo.evaluate(agent.policy).mean >= -20 - 1e-9


@pytest.mark.parametrize("name", ["iqn", "iqn-static"])
def test_targets_exclude_masked_actions(name):
    agent = fit(name, "Taxi", steps=256, agent={"hidden": [8], "gamma": 0.5}, data={"num_envs": 2})
    block = agent.trainer.datamodule
    block.rng = np.random.default_rng(0)
    block.n_step = 1
    steps = agent.sample(block, 64, 1)
    allowed = steps.next_masks.clone()
    allowed[:] = False
    allowed[:, 0] = True
    agent.sample = lambda *_, **__: steps._replace(next_masks=allowed)

    def compute_targets():
        block.rng = np.random.default_rng(0)
        batch = agent.add_targets(block, 64)
        return [batch.targets.detach(), batch[-1].detach()]

    before = compute_targets()
    for network in agent.online, agent.target:
        network.head.bias0.data[1:] += 100
        if name == "iqn-static":
            network.slopes.bias0.data.view(6, -1)[1:] -= 100
    np.testing.assert_array_equal(compute_targets()[0], before[0])
    np.testing.assert_array_equal(compute_targets()[1], before[1])


def test_served_policy_applies_its_mask():
    policy = fit("ppo", "Taxi", SMALL_PPO, steps=32).policy
    model, session = export_policy(policy)
    masks = np.eye(6, dtype=bool)
    observations = np.arange(6)
    assert [policy.act(7, mask=mask) for mask in masks] == list(range(6))
    assert model.predict({"observation": observations, "mask": masks}).tolist() == list(range(6))
    assert session.run(None, {"observation": observations, "mask": masks})[0].tolist() == list(
        range(6)
    )
    for mask, message in ([0] * 6, "allows no action"), ([1, 0], "6 truth values"):
        with pytest.raises(InputError, match=message):
            policy.act(7, mask=mask)


class Hazard(gymnasium.Env):
    """One step. Action 1 pays 1 and reports `size` as a cost with the given probability."""

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, probability=0.0, size=1000.0):
        self.probability = probability
        self.size = size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        has_cost = action and self.np_random.random() < self.probability
        return 0, action, True, False, {"cost": self.size} if has_cost else {}


def train_under_cost_limit(limit, directory, **keys):
    settings = {"steps": 256, "agent.max_cost": limit}
    train_run(resolve_run("ppo", Hazard, SMALL_PPO, settings, keys), Path(directory))
    record = RunDirectory(Path(directory)).read_record()
    check_constraints(record, Path(directory))
    return record["limits"]["cost"]


def test_unobserved_cost_has_no_bound_without_a_declared_range():
    with pytest.raises(TrainingError, match=r"no upper bound.*cost_range=\[LOW, HIGH\]"):
        train_under_cost_limit(0.5, "unbounded", **{"env.probability": 1e-6})
    evidence = train_under_cost_limit(0.5, "declared", cost_range=[0, 1])
    assert (evidence["holds"], evidence["estimate"], evidence["assumed_max"]) == (True, 0, 1)
    assert 3 / evidence["episodes"] <= evidence["upper_bound"] <= 0.02


def test_worst_training_cost_bounds_the_unobserved_episodes():
    keys = {"env": {"probability": 0.02}, "steps": 512, "agent.max_cost": 100}
    agent = fit("ppo", Hazard, SMALL_PPO, keys)
    assert agent.selection.worst_cost == 1000
    agent.selection.task = Task(Hazard)
    evidence = agent.selection.select_policy(1)["limits"]["cost"]
    assert evidence["estimate"] == 0
    assert evidence["upper_bound"] >= 1000 * 3 / evidence["episodes"]
    state = agent.state_dict()
    del state["selection.worst_cost"]  # as in a checkpoint of release 0.3.0
    agent.on_load_checkpoint({"state_dict": state, "zoo_format": 2})
    agent.load_state_dict(state)

"""What `make test-gpu` runs. Its name keeps it out of `make test`, which needs no GPU.

ZOO_TEST_ACCELERATOR=cpu runs the same steps without a GPU.
"""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, same_weights, shell
from lightning import Trainer

from zoo import risk
from zoo.agents.ppo.agent import PPO
from zoo.data.rollout import RolloutDataModule
from zoo.policy.store import load_policy, save_policy
from zoo.risk.metrics import RiskMetric
from zoo.training.catalog import list_built_in_agents

ACCELERATOR = os.environ.get("ZOO_TEST_ACCELERATOR", "cuda")
DEVICE_COUNT = torch.cuda.device_count() if ACCELERATOR == "cuda" else 2
NEURAL_AGENTS = [
    name
    for name, entry in list_built_in_agents().items()
    if entry.settings_class.neural and not name.startswith("pathwise")
]
# Each episode is one step: match a binary cue. A random policy scores -0.83, and the optimum is 0.
TASK = "probes:Match-v0 env.sees=image steps=8192 data.num_envs=16 data.rollout_steps=16"
SMALL_SETTINGS = (
    "agent.hidden=[32] agent.learning_rate=0.003 agent.batch_size=64 checkpoint.every_steps=1024"
)


@pytest.fixture(autouse=True, scope="module")
def _require_device():
    if not DEVICE_COUNT:
        pytest.exit("these tests need a CUDA device, and torch finds none", 1)


def train_and_resume(*arguments):
    """Train into `resumed` with an interruption, which must not change the weights."""
    command = "zoo", "train", *arguments, f"trainer.accelerator={ACCELERATOR}"
    shell(*command, "--out", "uninterrupted")
    interrupted = shell(*command, "trainer.max_steps=3", "--out", "resumed", fails=True)
    assert "stopped at" in interrupted.stderr
    shell(*command, "--out", "resumed")
    expected = Path("uninterrupted/weights.safetensors").read_bytes()
    assert Path("resumed/weights.safetensors").read_bytes() == expected


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("agent", NEURAL_AGENTS)
def test_an_agent_learns_resumes_and_evaluates(agent, devices):
    if devices > DEVICE_COUNT:
        pytest.skip("there is only one device")
    actions = "env.does=asymmetric" if agent.startswith("dsac") else ""
    arguments = f"{agent} {TASK} {actions} {SMALL_SETTINGS} trainer.devices={devices}"
    train_and_resume(*arguments.split())
    result = json.loads(shell("zoo", "evaluate", "resumed", "--deterministic", "--json").stdout)
    assert result["mean"] > -0.1


@pytest.mark.parametrize(
    "arguments",
    [
        "ppo-reliable Hopper-v5 steps=60_000",
        "ppo zoo/Maintenance-v0 agent.max_failure=0.03 steps=100_000",
        "ppo zoo/Execution-v0 agent.objective=entropic:1 steps=100_000",
        "iqn-static zoo/Portfolio-v0 steps=30_000",
        "dsac-cvar zoo/Hedging-v0 steps=10_000",
        "pathwise-cvar zoo/Hedging-v0 episodes=20_480",
    ],
)
def test_training_resumes_on_vector_observations(arguments):
    train_and_resume(*arguments.split())


def test_ppo_learns_on_a_tensor_environment():
    command = "zoo train ppo-cvar zoo/Execution-v0 env.backend=torch steps=400_000 --out run"
    shell(*command.split(), f"trainer.accelerator={ACCELERATOR}")
    assert json.loads(shell("zoo", "evaluate", "run", "--json").stdout)["cvar"] > -3.7


def test_dsac_learns_from_a_dataset():
    shell(sys.executable, ROOT / "examples/inventory/history.py")
    keys = "episode=Season step=Day observations=Day,Forecast actions=Ordered reward=Profit"
    train_and_resume(
        "dsac-cvar", "orders.csv", *(f"log.{key}" for key in keys.split()), "steps=2000"
    )
    assert "estimated" in shell("zoo", "evaluate", "resumed", "--log", "orders.csv").stdout


@pytest.mark.parametrize(
    "measure", ["mean", "var:0.1", "cvar:0.1", "evar:0.1", "entropic:1", "wang:-0.75"]
)
def test_a_measure_has_the_same_value_and_gradient_as_on_the_cpu(measure):
    cpu_returns = torch.randn(200, generator=torch.Generator().manual_seed(0)).requires_grad_()
    device_returns = cpu_returns.detach().to(ACCELERATOR).requires_grad_()
    expected = risk.parse(measure)(cpu_returns)
    actual = risk.parse(measure)(device_returns)
    (expected + actual.cpu()).backward()
    assert actual.device == device_returns.device
    torch.testing.assert_close(actual.cpu(), expected)
    torch.testing.assert_close(device_returns.grad.cpu(), cpu_returns.grad)
    metric = RiskMetric(measure).to(ACCELERATOR)
    assert metric(device_returns.detach()).item() == pytest.approx(expected.item(), abs=1e-5)


def test_a_custom_trainer_fits_tests_and_saves_an_agent():
    agent = PPO("CartPole-v1", penalty="direct", psi=0.01, seed=0)
    trainer = Trainer(max_epochs=1, accelerator=ACCELERATOR, devices=1)
    trainer.fit(agent, RolloutDataModule(agent.task, steps=30_000, seed=0))
    assert trainer.test(agent)[0]["test/mean"] > 100  # a random policy scores 22
    trainer.save_checkpoint("last.ckpt")
    save_policy(PPO.load_from_checkpoint("last.ckpt").policy, "cartpole")
    assert same_weights(load_policy("cartpole"), agent.policy)


def test_a_study_runs_on_one_gpu():
    Path("match.yaml").write_text(
        "tasks: [probes:Match-v0]\n"
        "seeds: 2\n"
        "settings: {steps: 4096, env: {sees: image}}\n"
        "rows: {ppo: {agent: ppo}, iqn: {agent: iqn}}\n"
    )
    gpu_options = ["--gpus", 1] if ACCELERATOR == "cuda" else []
    shell("zoo", "study", "match.yaml", *gpu_options, "--out", "match")
    assert len(list(Path("match/models").rglob("weights.safetensors"))) == 4

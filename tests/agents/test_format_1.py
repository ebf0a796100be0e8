"""Lightning checkpoints that release 0.2.0 wrote after two of four batches."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback

from zoo.agents.linear.agent import LinearAgent
from zoo.agents.ppo.agent import PPO
from zoo.agents.quantile.static import StaticCVaRAgent
from zoo.data.episodes import EpisodeDataModule
from zoo.data.replay import ReplayDataModule
from zoo.data.rollout import RolloutDataModule
from zoo.data.settings import EpisodeSettings, ReplaySettings, RolloutSettings
from zoo.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
SIZES = {"num_envs": 2, "rollout_steps": 32}
CASES = {
    "ppo": (
        PPO,
        {"penalty": "downside", "activation": "relu", "gamma": 0.9},
        lambda: RolloutDataModule("Pendulum-v1", 256, RolloutSettings(**SIZES), 3),
    ),
    "static": (
        StaticCVaRAgent,
        {"risk": "cvar:0.5", "thresholds": 8},
        lambda: ReplayDataModule(
            "zoo/TwoFlips-v0", 256, ReplaySettings(**SIZES, buffer_size=200), 3
        ),
    ),
    "linear": (
        LinearAgent,
        {"psi": 0.02, "temperature": 2},
        lambda: EpisodeDataModule("zoo/FourRooms-v0", 8, EpisodeSettings(blocks=4), 3),
    ),
}


def flatten_moments(states):
    return [value for state in states if state for value in state["exp_avg"].ravel().tolist()]


@pytest.mark.parametrize("name", CASES)
def test_a_checkpoint_loads_with_its_stored_settings_and_resumes(name, caplog):
    agent_class, settings, make_data = CASES[name]
    path = FIXTURE_DIRECTORY / f"{name}.ckpt"
    data = make_data()
    with pytest.raises(InputError, match="task="):
        agent_class.load_from_checkpoint(path)
    agent = agent_class.load_from_checkpoint(path, task=data.task)
    assert settings.items() <= agent.settings.model_dump(mode="json").items()
    expected = json.loads((FIXTURE_DIRECTORY / "acted.json").read_text())[name]
    np.testing.assert_allclose(agent(expected["observations"]), expected["actions"], atol=1e-6)

    def check_moments(trainer, agent):
        stored_states = torch.load(path)["optimizer_states"][0]["state"].values()
        restored_states = [
            trainer.optimizers[0].state.get(weights) for weights in agent.parameters()
        ]
        assert flatten_moments(restored_states) == flatten_moments(stored_states)
        assert data.progress == 0.5

    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(
        accelerator="cpu", callbacks=[LambdaCallback(on_train_start=check_moments)], **options
    )
    trainer.fit(agent, data, ckpt_path=path)
    assert (data.finished, trainer.global_step) == (True, 4)
    assert "cannot be replayed" not in caplog.text

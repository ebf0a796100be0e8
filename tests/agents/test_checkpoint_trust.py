"""Which code a Lightning checkpoint can run. Each call here only creates a directory."""

from pathlib import Path

import pytest
import torch
from helpers import ROOT

from zoo.agents.ppo.agent import PPO
from zoo.errors import InputError

CHECKPOINT = ROOT / "tests" / "training" / "release_0_3_0" / "finished" / "checkpoint.pt"
CALL = "os:mkdir('marker')"


def write_checkpoint(section, key, value):
    checkpoint = torch.load(CHECKPOINT)
    checkpoint["hyper_parameters"]["task"]["wrappers"] = []
    checkpoint["hyper_parameters"][section][key] = value
    torch.save(checkpoint, "edited.ckpt")
    return "edited.ckpt"


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("settings", "penalty", CALL),
        ("settings", "torso", CALL),
        ("settings", "objective", f"blend:0.5:utility:{CALL}"),
        ("task", "wrappers", [CALL]),
        ("task", "env", "os:mkdir"),
    ],
)
def test_a_stored_call_is_rejected(section, key, value):
    with pytest.raises(InputError, match="trusted=True"):
        PPO.load_from_checkpoint(write_checkpoint(section, key, value))
    assert not Path("marker").exists()


def test_the_projects_own_code_is_allowed_by_default():
    Path("own_penalty.py").write_text(
        "from zoo.agents.ppo.penalties import DirectVariance\nclass Own(DirectVariance): pass"
    )
    path = write_checkpoint("settings", "penalty", "own_penalty:Own")
    with pytest.raises(InputError, match="trusted=True"):
        PPO.load_from_checkpoint(path, trusted=False)
    assert type(PPO.load_from_checkpoint(path).penalty).__name__ == "Own"

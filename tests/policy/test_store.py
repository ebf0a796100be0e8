"""Saving, loading and validating policy directories."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import ROOT, SMALL_PPO, edit, fit, same_weights, shell
from probes import ACTIONS, OBSERVATIONS

import zoo
from zoo.agents.ppo.policy import ActorPolicy
from zoo.errors import InputError
from zoo.policy import spaces
from zoo.policy.store import hash_policy, pack_seeds, save_policy

FORMAT_1_DIRECTORY = ROOT / "tests" / "policy" / "format_1"


class WideTorso(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 7)


@pytest.mark.parametrize(
    "space", [space for space, _ in (*OBSERVATIONS.values(), *ACTIONS.values())]
)
def test_spaces_round_trip_through_strict_json(space):
    assert (
        spaces.rebuild_space(json.loads(json.dumps(spaces.describe_space(space), allow_nan=False)))
        == space
    )


@pytest.mark.parametrize("policy_name", ["actor", "linear", "quantile", "threshold"])
def test_policies_of_format_1_act_as_they_did(policy_name):
    policy = zoo.load_policy(FORMAT_1_DIRECTORY / policy_name)
    expected = json.loads((FORMAT_1_DIRECTORY / policy_name / "acted.json").read_text())
    actions = [
        policy.step(observation, None, deterministic=True)
        for observation in expected["observations"]
    ]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)


def test_acting_imports_neither_lightning_nor_mlflow():
    code = "import sys, zoo; zoo.load_policy(sys.argv[1]).act([1, 0, 0]); print(*sys.modules)"
    assert not {"lightning", "mlflow", "numba", "torchmetrics"} & set(
        shell(sys.executable, "-c", code, FORMAT_1_DIRECTORY / "actor").stdout.split()
    )


def test_loading_runs_no_code_from_the_directory():
    policy = fit("iqn", "CartPole-v1", steps=64, agent={"torso": WideTorso}).policy
    save_policy(policy, "policy")
    assert same_weights(zoo.load_policy("policy", torso=WideTorso), policy)
    Path("policy/planted.py").write_text("open('ran', 'w')")
    Path("planted.py").write_text("open('ran', 'w')")
    edit("policy/policy.json", f"{WideTorso.__module__}:WideTorso", "planted:Torso")
    with pytest.raises(InputError, match="pass it as torso"):
        zoo.load_policy("policy")
    edit("policy/policy.json", '"risk": "mean"', '"risk": " utility :planted:f"')
    with pytest.raises(InputError, match="pass it as risk"):
        zoo.load_policy("policy", torso=WideTorso)
    assert not Path("ran").exists()


def test_damaged_and_newer_directories_are_reported():
    save_policy(fit("ac", "Ladder-v0", episodes=1).policy, "policy")
    Path("policy/weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        zoo.load_policy("policy")
    edit("policy/policy.json", '"format": 2', '"format": 3')
    with pytest.raises(InputError, match="format version 3"):
        zoo.load_policy("policy")


def test_a_packed_directory_loads_each_seed():
    policies = [fit("ac", "Ladder-v0", episodes=5, seed=seed).policy for seed in (1, 11)]
    for name, policy in zip("ab", policies, strict=True):
        save_policy(policy, name)
    pack_seeds([Path("a"), Path("b")], Path("both"))
    assert same_weights(zoo.load_policy("both"), policies[0])
    assert same_weights(zoo.load_policy("both", seed=11), policies[1])


@pytest.mark.parametrize(
    ("env", "observation", "message"),
    [
        ("CartPole-v1", [0, 0], "shape"),
        ("CartPole-v1", [0, 0, 0, np.nan], "NaN"),
        ("Ladder-v0", -1, "outside"),
    ],
)
def test_invalid_observations_are_rejected(env, observation, message):
    task = zoo.Task(env)
    with pytest.raises(InputError, match=message):
        ActorPolicy(task.observation_space, task.action_space).act(observation)


def test_a_directory_of_format_1_keeps_its_registry_digest():
    assert hash_policy(FORMAT_1_DIRECTORY / "actor") == "3ea35215d46515f74583c141d594a3e7"


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: (FORMAT_1_DIRECTORY / "actor" / "weights.safetensors").read_bytes(),
    ],
)
def test_a_checksum_detects_damaged_weights(damage):
    save_policy(fit("ppo", "CartPole-v1", steps=32).policy, "policy")
    weights = Path("policy/weights.safetensors")
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged: its checksum"):
        zoo.load_policy("policy")


def test_weights_without_a_checksum_must_be_finite():
    weights = Path(shutil.copytree(FORMAT_1_DIRECTORY / "linear", "policy"), "weights.safetensors")
    theta = safetensors.numpy.load_file(weights)["theta"]
    safetensors.numpy.save_file({"theta": theta * np.nan}, weights)
    with pytest.raises(InputError, match="theta holds NaN"):
        zoo.load_policy("policy")


@pytest.mark.parametrize("key", ["task", "origin", "action_space"])
def test_a_manifest_that_lacks_a_key_is_reported(key):
    shutil.copytree(FORMAT_1_DIRECTORY / "actor", "policy")
    edit("policy/policy.json", f'"{key}"', '"other"')
    with pytest.raises(InputError, match=rf"policy\.json is damaged: it lacks .*{key}"):
        zoo.evaluate("policy")


@pytest.mark.parametrize("value", [0.5, 256, -1, np.nan])
def test_frames_outside_uint8_are_rejected(value):
    policy = fit("ppo", zoo.Task("Match-v0", {"sees": "image"}), SMALL_PPO, steps=32).policy
    assert policy.act(np.full((10, 10, 2), 255.0)) in policy.action_space
    with pytest.raises(InputError, match="integers from 0 to 255"):
        policy.act(np.full((10, 10, 2), value))


def test_a_policy_with_memory_rejects_calls_out_of_order():
    policy = zoo.load_policy(FORMAT_1_DIRECTORY / "threshold", risk="cvar:0.5")
    with pytest.raises(InputError, match="without a preceding act"):
        policy.observe(0)
    policy.act([0])
    with pytest.raises(InputError, match=r"observe\(reward\) after each act"):
        policy.act([1])
    policy.observe(0)
    policy.act([1])
    policy.observe(3)
    with pytest.raises(InputError, match="end within 2 steps"):
        policy.act([0])
    for first_reward, action in (0, 1), (2, 0):
        policy.step([0], None)
        assert policy.step([1], first_reward) == action


def test_half_weights_are_the_rounded_matrices_in_half_the_space():
    keys = {"steps": 256, "data.num_envs": 4}
    full = zoo.train("ppo", "CartPole-v1", keys, out="full").tensors()
    half = zoo.train("ppo", "CartPole-v1", keys, half_weights=True, out="half").tensors()
    for name, tensor in full.items():
        expected = tensor.astype(np.float16).astype(np.float32) if tensor.ndim == 2 else tensor
        np.testing.assert_array_equal(half[name], expected, strict=True)
    sizes = [Path(name, "weights.safetensors").stat().st_size for name in ("half", "full")]
    assert sizes[0] < 0.55 * sizes[1]
    for agent, overrides in ("ac", {}), ("ppo", {"agent.max_failure": 0.1}):
        with pytest.raises(InputError, match="half_weights"):
            zoo.train(agent, "zoo/Maintenance-v0", overrides, half_weights=True, out="never")

import json
import shutil
import urllib.request
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box
from helpers import SMALL_PPO, serving

import zoo
from zoo.agents.ppo.policy import ActorPolicy
from zoo.policy.store import save_policy
from zoo.studies.register import register_directory
from zoo.tracking import registry
from zoo.tracking.store import Store
from zoo.training.tracked import build_candidate


def build_candidates(*scores):
    """Save an untrained policy for each seed that has none, and give it that seed's score."""
    for seed in range(len(scores)):
        if not Path(f"seed-{seed}").exists():
            policy = ActorPolicy(Box(-9, 9, (11,)), Box(-1, 1, (3,)), hidden=(8,))
            policy.origin = {"task": {"env": "Hopper-v5"}, "seed": seed}
            save_policy(policy, f"seed-{seed}")
    return [
        replace(build_candidate(Path(f"seed-{seed}")), score=score)
        for seed, score in enumerate(scores)
    ]


def get_champion(store, name):
    return int(store.client.get_model_version_by_alias(name, "champion").version)


def test_versions_and_aliases_survive_a_move_of_the_project(monkeypatch, tmp_path):
    store = Store.open()
    name = "ppo-vpac-hopper-v5"
    assert registry.register_policies(store, name, build_candidates(1, 5), "mujoco") == (name, 2)
    assert get_champion(store, name) == 2
    assert registry.register_policies(store, name, build_candidates(1, 5, 9), "mujoco") == (name, 1)
    assert get_champion(store, name) == 3
    assert len(store.client.search_runs([store.ensure_project_experiment("runs")])) == 3
    store.client.set_registered_model_alias(name, "champion", 1)
    store.client.set_registered_model_alias(name, "mine", 2)
    assert registry.register_policies(store, name, build_candidates(1, 5, 9), "mujoco") == (name, 0)
    assert get_champion(store, name) == 1
    assert (
        registry.register_policies(store, name, build_candidates(1), "other")[0] == f"other-{name}"
    )

    monkeypatch.chdir(shutil.move(Path.cwd(), tmp_path / "moved"))
    assert "@mine: version 2" in registry.describe_registered_models()[name]
    observations = np.random.default_rng(0).normal(size=(5, 11))
    expected = [
        zoo.load_policy("seed-1").act(observation, deterministic=True)
        for observation in observations
    ]

    # The server fails if it imports any of these packages.
    for package in "zoo", "lightning", "dvc", "mujoco":
        (tmp_path / f"{package}.py").write_text("raise SystemExit(f'imported {__name__}')")
    (tmp_path / "riskzoo-0.1.dist-info").mkdir()  # hides the installed release
    (tmp_path / "riskzoo-0.1.dist-info/METADATA").write_text("Name: riskzoo\nVersion: 0.1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with serving(
        "mlflow", "models", "serve", "-m", f"models:/{name}@mine", "--env-manager", "local"
    ) as url:
        body = json.dumps({"inputs": observations.tolist(), "params": {"deterministic": True}})
        request = urllib.request.Request(
            f"{url}/invocations", body.encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request) as response:
            np.testing.assert_allclose(json.load(response)["predictions"], expected, atol=1e-6)


def test_validation_picks_the_champion_and_stays_current():
    store = Store.open()
    candidates = build_candidates(None, -50, float("nan"))
    registry.register_policies(store, "model", candidates, "study")
    assert get_champion(store, "model") == 2
    for metrics in {"cvar": -9.0, "failure_hi": 0.1}, {"cvar": -7.0, "cvar_lo": -np.inf}:
        candidates[0] = replace(candidates[0], score=metrics["cvar"], metrics=metrics)
        assert registry.register_policies(store, "model", candidates, "study") == ("model", 0)
    version = store.client.get_model_version_by_alias("model", "champion")
    assert {key: value for key, value in version.tags.items() if "validation" in key} == {
        "validation": "-7.0",
        "validation.cvar": "-7.0",
        "validation.cvar_lo": "-inf",
    }


def test_a_directory_is_validated_when_it_is_registered(caplog):
    stored = Path(__file__).parents[1] / "policy/format_1/actor"
    manifest = json.loads((stored / "policy.json").read_text())
    manifest["origin"] |= {"name": "my_module:MyAgent", "task": {"env": "Gone-v0"}}
    (shutil.copytree(stored, Path("gone")) / "policy.json").write_text(json.dumps(manifest))
    assert register_directory(Path("gone")) == ("my_module-myagent-gone-v0", 1)
    assert "no validation metrics" in caplog.text

    policy = zoo.train("ppo", "CartPole-v1", SMALL_PPO, steps=256, out="cart")
    name, _ = register_directory(Path("cart"))
    tags = Store.open().client.get_model_version(name, 1).tags
    low, mean, high = (float(tags[f"validation.mean{end}"]) for end in ("_lo", "", "_hi"))
    reported = zoo.evaluate(policy).mean
    assert low < mean < high
    assert mean != reported
    assert abs(mean - reported) < high - low

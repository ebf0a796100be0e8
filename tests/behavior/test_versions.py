"""A change of behavior needs a raised version, so that stored results become stale."""

import pytest
from behavior.cases import build_cases
from behavior.references import (
    compute_entry,
    describe_unversioned_change,
    has_same_inputs,
    read_references,
    update_references,
)

import zoo.agents.ppo
from zoo.agents.ppo import agent, losses
from zoo.envs import hedging
from zoo.provenance import behavior

REFERENCES = read_references()
PPO_CASE = "train mujoco Hopper-v5 ppo"


@pytest.mark.parametrize("name", REFERENCES)
def test_outputs_match_the_reference(name):
    entry = compute_entry(build_cases()[name])
    assert has_same_inputs(entry, REFERENCES[name]), (
        "a version or a setting changed: make references"
    )
    assert describe_unversioned_change(name, entry, REFERENCES[name]) is None


def test_every_case_and_component_has_a_reference():
    assert build_cases().keys() == REFERENCES.keys(), "run make references"
    covered = {component for entry in REFERENCES.values() for component in entry["versions"]}
    components = *behavior.list_agent_packages(), *behavior.ENTRY_POINTS, *behavior.STAGE_VERSIONS
    assert covered == set(components)


def widen_clip(monkeypatch):
    def compute_loss(log_prob, old_log_prob, advantage, clip):
        return losses.clipped_surrogate_loss(log_prob, old_log_prob, advantage, 1.1 * clip)

    monkeypatch.setattr(agent, "clipped_surrogate_loss", compute_loss)


def shorten_gae(monkeypatch):
    monkeypatch.setattr(
        agent, "gae", lambda deltas, ended, decay: losses.gae(deltas, ended, 0.99 * decay)
    )


def raise_reward(monkeypatch):
    move = hedging.Hedging.move

    def move_with_bonus(*arguments):
        states, rewards = move(*arguments)
        return states, rewards + 0.001

    monkeypatch.setattr(hedging.Hedging, "move", move_with_bonus)


@pytest.mark.parametrize(
    ("mutate", "name"),
    [(widen_clip, PPO_CASE), (shorten_gae, PPO_CASE), (raise_reward, "step zoo/Hedging-v0")],
)
def test_references_are_not_updated_without_a_raised_version(monkeypatch, mutate, name):
    cases = {name: build_cases()[name]}
    mutate(monkeypatch)
    with pytest.raises(SystemExit, match="raise the behavior_version"):
        update_references(cases, REFERENCES)
    for component in zoo.agents.ppo, hedging.Hedging:
        monkeypatch.setattr(component, "behavior_version", component.behavior_version + 1)
    assert update_references(cases, REFERENCES)[name]["outputs"] != REFERENCES[name]["outputs"]

"""The defaults of the tabular and linear agents."""

from zoo.agents.settings import Preset

# The best of the variants tried on four rooms; docs/agents.md has the search.
ALL_ACTIONS = {
    "all_actions": True,
    "actor_step": 0.007,
    "risk_step": 0.25,
    "final_critic_step": 0.05,
    "actor_init": 0,
    "critic_init": 0,
}
OFF_POLICY = {
    "behaviour": "uniform",
    "temperature": 100,
    "actor_step": 0.05,
    "risk_step": 0.25,
    "critic_init": 0,
}
OFF_POLICY_BOX = {"temperature": 50, "actor_step": 0.1}


def _build_on_policy_preset(summary: str, **agent_settings: object) -> Preset:
    return Preset(summary, {"episodes": 1000, "agent": agent_settings})


def _build_off_policy_preset(summary: str, **agent_settings: object) -> Preset:
    defaults = {"episodes": 2500, "agent": OFF_POLICY | agent_settings}
    box_overrides = {"episodes": 4000, "agent": OFF_POLICY_BOX | agent_settings}
    return Preset(summary, defaults, {"box": box_overrides})


PRESETS = {
    "ac": _build_on_policy_preset("tabular or tile-coded actor-critic", **ALL_ACTIONS),
    "vpac": _build_on_policy_preset("ac with the direct variance penalty", psi=0.03, **ALL_ACTIONS),
    "vaac": _build_on_policy_preset(
        "actor-critic with the indirect penalty, Monte Carlo",
        rule="indirect-mc",
        psi=0.01,
        actor_step=0.001,
        value_step=0.05,
        risk_step=0.005,
    ),
    "vaac-td": _build_on_policy_preset("the same with TD critics", rule="indirect-td", psi=0.01),
    "offpolicy-ac": _build_off_policy_preset("actor-critic on the steps of a behaviour policy"),
    "offpolicy-vpac": _build_off_policy_preset("offpolicy-ac with the direct penalty", psi=0.002),
    "offpolicy-vaac": _build_off_policy_preset(
        "offpolicy-ac with the indirect penalty",
        rule="indirect-mc",
        psi=0.0015,
        actor_step=0.005,
        value_step=0.01,
        risk_step=0.01,
    ),
}

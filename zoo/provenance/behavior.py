"""The behavior versions of riskzoo's own code, which decide whether a stored result is valid.

A component is an agent's package, a bundled environment, or one of `STAGE_VERSIONS`. Its version is
raised whenever equal settings would give other results than before, beyond rounding.
tests/behavior fails if a component's outputs change while its version does not.
"""

import importlib
import pkgutil
from functools import cache

import zoo.agents
from zoo import plugins
from zoo.envs import BUNDLED_ENVS

STAGE_VERSIONS = {
    "evaluation": 1,  # the episodes of a study's policies, and the tables written from them
    "user-environments": 2,  # how that evaluation reads costs and failures from a user's `info`
    "estimation": 2,  # that evaluation where it has only a dataset
    "recording": 1,  # the datasets that a study records
    "estimators": 1,  # the study of variance estimators
}
ENTRY_POINTS = {f"zoo/{name}-v0": f"zoo.envs.{entry}" for name, (entry, _) in BUNDLED_ENVS.items()}


@cache
def list_agent_packages() -> list[str]:
    """Return the names of the packages in `zoo.agents`, such as "ppo"."""
    return [module.name for module in pkgutil.iter_modules(zoo.agents.__path__) if module.ispkg]


def get_behavior_version(component: str) -> int | None:
    """Return the version of `component`, or None if this release has no such component."""
    if component in ENTRY_POINTS:
        return int(plugins.resolve_import_path(ENTRY_POINTS[component]).behavior_version)
    if component in list_agent_packages():
        return int(importlib.import_module(f"zoo.agents.{component}").behavior_version)
    return STAGE_VERSIONS.get(component)


def find_components(import_path: str) -> set[str]:
    """Return the agents and bundled environments that an import path refers to.

    Args:
        import_path: A module, or a name in one, as `zoo.envs.hedging:delta_hedge` or
            `zoo.agents.ppo.agent.PPO`. A name that is no environment class refers to every
            environment of its module.
    """
    dotted = import_path.replace(":", ".") + "."
    entries = {env_id: entry.split(":") for env_id, entry in ENTRY_POINTS.items()}
    return (
        {name for name in list_agent_packages() if dotted.startswith(f"zoo.agents.{name}.")}
        or {
            component
            for component, (module, name) in entries.items()
            if dotted == f"{module}.{name}."
        }
        or {
            component
            for component, (module, _) in entries.items()
            if dotted.startswith(f"{module}.")
        }
    )

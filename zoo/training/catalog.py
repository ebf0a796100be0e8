"""Looks up an agent by the name of a built-in preset or by its import path."""

import importlib
from dataclasses import dataclass
from functools import cache

from zoo import plugins
from zoo.agents.settings import AgentSettings, Preset
from zoo.errors import InputError, build_unknown_error
from zoo.provenance.behavior import list_agent_packages


@dataclass(frozen=True)
class CatalogEntry:
    agent_class: str  # an import path, since importing Lightning takes seconds
    settings_class: type[AgentSettings]
    preset: Preset


@cache
def list_built_in_agents() -> dict[str, CatalogEntry]:
    """Return the presets of every package in `zoo.agents`, by name."""
    return {
        name: CatalogEntry(agent_class, settings_class, preset)
        for package in list_agent_packages()
        for agent_class, settings_class in importlib.import_module(
            f"zoo.agents.{package}.settings"
        ).AGENTS.items()
        for name, preset in settings_class.presets.items()
    }


def find_agent(agent: str | type, preset: str | None = None) -> CatalogEntry:
    """Look up a built-in name, `my_module:MyAgent` or a class, and select the class's `preset`."""
    name = plugins.get_import_path(agent)
    if ":" not in name:
        if name not in list_built_in_agents():
            raise build_unknown_error("agent", name, list_built_in_agents())
        if preset is not None:
            raise InputError(f"{name} is a preset already; preset= is for my_module:MyAgent")
        return list_built_in_agents()[name]

    from zoo.agents.base import Agent

    agent_class = plugins.resolve_import_path(name)
    if not (isinstance(agent_class, type) and issubclass(agent_class, Agent)):
        raise InputError(f"'{name}' is not a subclass of zoo.agents.base.Agent")
    presets = agent_class.settings_class.presets
    if preset is not None and preset not in presets:
        raise build_unknown_error(f"preset of {name}:", preset, presets)
    return CatalogEntry(name, agent_class.settings_class, presets[preset or next(iter(presets))])

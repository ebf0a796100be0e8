"""The content of `zoo list`."""

import json

from zoo.envs import BUNDLED_ENVS
from zoo.tracking.registry import describe_registered_models
from zoo.training.catalog import list_built_in_agents
from zoo.training.resolve import resolve_run

type Sections = dict[str, dict[str, str]]


def format_catalog() -> Sections:
    """Return the built-in agents, bundled environments and registered models, by heading."""
    sections = {
        "Agents": {name: entry.preset.summary for name, entry in list_built_in_agents().items()},
        "Environments, beside any Gymnasium id": {f"zoo/{name}-v0": "" for name in BUNDLED_ENVS},
    }
    models = describe_registered_models()
    return sections if models is None else sections | {"Models": models}


def format_settings(agent: str, env: str) -> Sections:
    """Return each `key=default` of `agent` on `env` with its description, under one heading."""
    spec = resolve_run(agent, env)
    descriptions = {f"{spec.unit}={spec.budget}": "the budget", "seed=0": ""}
    for section, settings in (
        ("agent", spec.agent),
        ("data", spec.data),
        ("checkpoint", spec.checkpoint),
    ):
        for key, value in settings.model_dump(mode="json").items():
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            descriptions[f"{section}.{key}={text}"] = (
                type(settings).model_fields[key].description or ""
            )
    return {f"{agent} on {env}": descriptions}

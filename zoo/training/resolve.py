"""Resolves an agent's name, a data source and the user's settings into a validated `RunSpec`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from gymnasium import spaces
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from zoo import plugins
from zoo.agents.settings import SHORT_HORIZON, AgentSettings
from zoo.config.overrides import merge_layers
from zoo.config.task_keys import TaskKeys
from zoo.data.settings import MAX_BUDGETS, SINGLE_RANK_MESSAGE, DataSettings
from zoo.datasets.dataset import OfflineDataset
from zoo.errors import InputError, build_unknown_error
from zoo.policy.coding import ObservationCoder
from zoo.simulation.source import DataSource, TaskLike, build_source
from zoo.training import catalog
from zoo.training.spec import CheckpointSettings, RunSpec

PathOrText = Annotated[
    str, BeforeValidator(lambda path: str(path) if isinstance(path, Path) else path)
]


class RunKeys(TaskKeys):
    """The top-level keys of `zoo train`."""

    seed: NonNegativeInt = 0
    steps: PositiveInt | None = Field(None, le=MAX_BUDGETS["steps"])
    episodes: PositiveInt | None = Field(None, le=MAX_BUDGETS["episodes"])
    preset: str | None = None
    init: PathOrText | None = None
    half_weights: bool = False
    threads: PositiveInt | None = None
    agent: dict[str, Any] = Field(default_factory=dict)
    data: dict[str, Any] = Field(default_factory=dict)
    trainer: dict[str, Any] = Field(default_factory=dict)
    checkpoint: dict[str, Any] = Field(default_factory=dict)


def resolve_run(agent: str | type, env: TaskLike, *layers: Mapping[str, object]) -> RunSpec:
    """Build a run's spec. Later `layers` override earlier ones, and all override the preset."""
    name = plugins.get_import_path(agent)
    overrides = merge_layers(*layers)
    entry = catalog.find_agent(name, overrides.get("preset"))
    settings_class = entry.settings_class
    task = build_source(env)
    data_settings_class = settings_class.get_data_settings(name, task)
    _check_top_level_keys(overrides, settings_class, data_settings_class)
    keys = RunKeys.parse(overrides)
    unit = data_settings_class.unit
    for other_unit in MAX_BUDGETS.keys() - {unit}:
        if getattr(keys, other_unit):
            raise InputError(f"{name} counts its budget in {unit}, not in {other_unit}")

    task = keys.apply_to(task)
    settings_class.check_actions(name, task)
    preset = _select_defaults(entry, task, overrides, keys.init)
    if task.is_dataset:
        data_defaults = preset.get("data", {}).items()
        preset["data"] = {
            key: value for key, value in data_defaults if key in data_settings_class.model_fields
        }
    keys = RunKeys.parse(merge_layers(preset, overrides))
    if getattr(keys, unit) is None:
        raise InputError(f"the preset of {name} has no budget; give {unit}=")

    spec = RunSpec(
        name=name,
        agent_class=entry.agent_class,
        task=task,
        seed=keys.seed,
        budget=getattr(keys, unit),
        agent=settings_class.parse(keys.agent, "agent"),
        data=data_settings_class.parse(keys.data, "data"),
        trainer={key: _coerce_integer(value) for key, value in keys.trainer.items()},
        checkpoint=CheckpointSettings.parse(keys.checkpoint, "checkpoint"),
        init=keys.init,
        half_weights=keys.half_weights,
        threads=keys.threads,
    )
    _check_spec(spec)
    return spec


def _check_top_level_keys(
    overrides: Mapping[str, object],
    settings_class: type[AgentSettings],
    data_settings_class: type[DataSettings],
) -> None:
    """Reject an unknown key, and suggest its section if it belongs in `agent` or `data`."""
    nested_keys = [f"agent.{field}" for field in settings_class.model_fields]
    nested_keys += [f"data.{field}" for field in data_settings_class.model_fields]
    for key in overrides.keys() - RunKeys.model_fields.keys():
        matches = [nested_key for nested_key in nested_keys if nested_key.endswith(f".{key}")]
        raise build_unknown_error("key", key, matches or [*RunKeys.model_fields, *nested_keys])


def _check_spec(spec: RunSpec) -> None:
    spec.agent.check_task(spec.task)
    if spec.distributed and not spec.neural:
        raise InputError(SINGLE_RANK_MESSAGE)
    if spec.half_weights and not spec.neural:
        raise InputError(f"half_weights is for agents with a network, and {spec.name} has none")
    if spec.half_weights and getattr(spec.agent, "limits", None):
        raise InputError("half_weights would change the policy after its constraints were checked")


def _select_defaults(
    entry: catalog.CatalogEntry, task: DataSource, overrides: Mapping[str, object], init: str | None
) -> dict[str, Any]:
    """Merge the preset's defaults with those of its conditions that hold for this run."""
    agent_values = merge_layers(entry.preset.defaults, overrides).get("agent") or {}
    conditions = _evaluate_conditions(task) | {"init": init is not None}
    conditions |= {f"agent.{key}": value is not None for key, value in agent_values.items()}
    layers: list[Mapping[str, object]] = [{"agent.gamma": task.gamma}] if task.gamma else []
    layers += [
        layer
        for required, layer in entry.preset.on.items()
        if all(map(conditions.get, required.split()))
    ]
    if init and not plugins.is_import_path(init):
        layers.append({"agent": _read_architecture(init, agent_values.get("torso"), entry, task)})
    return merge_layers(entry.preset.defaults, *layers)


def _evaluate_conditions(task: DataSource) -> dict[str, bool]:
    """Return whether `task` meets each condition on which a preset's defaults may depend."""
    coder = ObservationCoder(task.observation_space)
    env_module = "" if task.is_dataset else type(task.sample.unwrapped).__module__
    return {
        task.name: True,
        "log": task.is_dataset,
        "small": isinstance(task, OfflineDataset) and task.log.episodes <= 2000,
        "box": isinstance(task.observation_space, spaces.Box),
        "finite": task.table is not None,
        "short": (task.horizon or _get_observed_length(task)) <= SHORT_HORIZON,
        "mujoco": env_module.startswith("gymnasium.envs.mujoco"),
        "images": coder.image,
        "atari": coder.image and max(coder.shape) >= 64,
    }


def _get_observed_length(task: DataSource) -> int:
    return 0 if isinstance(task, OfflineDataset) else task.capabilities.max_episode_length


def _read_architecture(
    reference: str, torso: object, entry: catalog.CatalogEntry, task: DataSource
) -> dict[str, object]:
    """Return the architecture settings of the stored policy that `init=` names."""
    from zoo.tracking.loading import load_initial_policy

    stored_config = load_initial_policy(reference, torso).config()
    architecture = entry.settings_class.model_construct().architecture()
    if not task.is_dataset:  # a simulator shows the outcome of any action
        architecture.pop("support", None)
    return {key: stored_config[key] for key in architecture if key in stored_config}


def _coerce_integer(value: object) -> object:
    """Convert a whole float above 1 to int: YAML reads 1e3 as a float, which Lightning rejects."""
    return int(value) if isinstance(value, float) and value.is_integer() and value > 1 else value

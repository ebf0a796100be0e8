"""`Task`: the specification of an environment, and the properties that agents need to know."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from zoo import plugins
from zoo.datasets import is_dataset_name
from zoo.datasets.dataset import OfflineDataset
from zoo.envs.batched import BatchedEnv
from zoo.envs.finite import DiscountedEnv, FiniteEnv
from zoo.envs.table import Table
from zoo.errors import InputError
from zoo.internals.environments import get_time_limit
from zoo.simulation import (
    code_analysis,
    construction,
    env_checks,
    introspection,
    noise,
    random_streams,
    registry,
)
from zoo.simulation.failure import FailureRule, get_default_rule
from zoo.simulation.instances import ExclusiveInstance
from zoo.simulation.introspection import Env
from zoo.simulation.vector import SAME_STEP, VectorAdapter
from zoo.stats.ranges import HasRanges


@dataclass(frozen=True)
class Task(HasRanges):
    """An environment, with the keywords and the wrappers to make it with.

    If `env` is the name of a file or `minari:ID`, the result is an `OfflineDataset` instead.

    Args:
        env: A Gymnasium id, `my_module:MyEnv-v0`, `my_module:MyEnvClass`, a function that returns
            an environment, or an environment. Each form may give a vector environment.
        keywords: Keyword arguments of the environment, or `max_episode_steps`.
        wrappers: Gymnasium wrappers, innermost first. Each is a class or its import path, alone
            or as `{wrapper: keywords}`.
        action_noise: The standard deviation of Gaussian noise on each action, in half-widths of
            the action Box, or a range `[LOW, HIGH]` to draw it from for each episode.
        failure: The definition of a failed episode: `cost`, `terminated`, `unsuccessful`,
            `info:KEY`, `return_below:X`, or `none` to leave failure undefined. By default it is
            inferred from the environment.
        return_range: Known bounds `[LOW, HIGH]` of an episode's return, which intervals then use.
        cost_range: Known bounds `[LOW, HIGH]` of an episode's total cost.
    """

    env: construction.EnvReference
    keywords: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[object] = ()
    action_noise: Any = None
    failure: str | None = None

    is_dataset: ClassVar[Literal[False]] = False

    def __new__(cls, env: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if is_dataset_name(env):
            return OfflineDataset.from_task_arguments(env, *arguments, **keywords)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        if not (isinstance(self.env, str | gymnasium.Env | VectorEnv) or callable(self.env)):
            raise InputError(
                "env must be an id, a gymnasium.Env or VectorEnv, or a function that returns one, "
                f"not a {code_analysis.get_import_path(self.env)}"
            )
        object.__setattr__(self, "keywords", _convert_numpy(dict(self.keywords)))
        object.__setattr__(self, "action_noise", noise.parse_action_noise(self.action_noise))
        if self.failure is not None:
            object.__setattr__(self, "failure", str(FailureRule.parse(self.failure)))
        super().__post_init__()

    def with_changes(
        self,
        keywords: Mapping[str, object],
        wrappers: Sequence[object] = (),
        action_noise: object = None,
        failure: str | None = None,
    ) -> Task:
        """Derive a modified task.

        Args:
            keywords: Keywords to add or override.
            wrappers: Wrappers to apply outside the existing ones.
            action_noise: The new action noise. 0 removes it, and None keeps it.
            failure: The new failure rule. None keeps it.

        Returns:
            A new task, or this one if every argument is empty.
        """
        if not (keywords or wrappers) and action_noise is None and failure is None:
            return self
        return replace(
            self,
            keywords={**self.keywords, **keywords},
            wrappers=[*self.wrappers, *wrappers],
            action_noise=self.action_noise if action_noise is None else action_noise,
            failure=failure or self.failure,
        )

    @property
    def name(self) -> str:
        """`env` if it is a string, and otherwise "instance" or "factory" with an import path."""
        if isinstance(self.env, str):
            return self.env
        if isinstance(self.env, gymnasium.Env | VectorEnv):
            return f"instance {code_analysis.get_import_path(self.env.unwrapped)}"
        return f"factory {code_analysis.get_import_path(self.env)}"

    def describe(self) -> dict[str, Any]:
        """Serialize the task.

        Returns:
            The constructor's arguments as JSON values. `Task(**description)` rebuilds the task,
            unless `env` was a Python object.
        """
        wrappers = [
            {plugins.get_import_path(wrapper): keywords}
            for wrapper, keywords in self._list_wrapper_specs()
        ]
        description = {"env": self.name, "keywords": self.keywords, "wrappers": wrappers}
        levels = self.action_noise
        if levels is not None:
            description["action_noise"] = list(levels) if isinstance(levels, tuple) else levels
        if self.failure is not None:
            description["failure"] = self.failure
        return dict(_convert_numpy(description | self.declared_ranges, include_arrays=True))

    def __reduce__(self) -> tuple[Callable[..., Task], tuple[object, ...]]:
        arguments = self.env, self.keywords, self.wrappers, self.action_noise, self.failure
        return partial(Task, **self.declared_ranges), arguments

    def __deepcopy__(self, memo: object) -> Task:
        """Return `self`: a copy would repeat the check, and not share `exclusive_instance`."""
        return self

    def make(self, **keywords: object) -> Env:
        """Make an environment to step directly.

        Args:
            **keywords: Additional keywords of the environment, such as `render_mode`.

        Returns:
            A Gymnasium environment with the task's wrappers and action noise.
        """
        env = self.open(**keywords)
        return env if self.action_noise is None else noise.NoisyActions(env, self.action_noise)

    def open(self, **keywords: object) -> Env:
        """Make the wrapped environment without action noise, which simulators add themselves.

        A vector environment is returned in a `VectorAdapter`.
        """
        return construction.open_env(
            self.name, self.env, {**self.keywords, **keywords}, self._list_wrapper_specs()
        )

    def _list_wrapper_specs(self) -> list[construction.WrapperSpec]:
        if not self.wrappers and self.name.rpartition(":")[2].startswith("ALE/"):
            # ALE's vector environment preprocesses its frames itself.
            return [] if registry.MODE_KEYWORD in self.keywords else [("zoo.envs.atari:Atari", {})]
        entries = [entry if isinstance(entry, Mapping) else {entry: {}} for entry in self.wrappers]
        return [
            (wrapper, dict(keywords or {}))
            for entry in entries
            for wrapper, keywords in entry.items()
        ]

    @cached_property
    def _env_sample(self) -> construction.EnvSample:
        return construction.open_sample(self.name, self.env, self.open)

    @property
    def sample(self) -> Env:
        """A closed instance of the environment, to read attributes from."""
        return self._env_sample.env

    @property
    def observation_space(self) -> gymnasium.Space[Any]:
        """The space of one observation, after the wrappers."""
        return self._env_sample.observation_space

    @property
    def action_space(self) -> gymnasium.Space[Any]:
        """The space of one action, after the wrappers."""
        return self._env_sample.action_space

    @property
    def is_built_in(self) -> bool:
        """Whether its episodes run only the code of Gymnasium, ALE or riskzoo."""
        return self._env_sample.is_built_in

    @property
    def is_caller_owned(self) -> bool:
        """Whether the environment is a single object of the caller's, which is never closed."""
        return self._env_sample.is_caller_owned

    @property
    def is_exclusive(self) -> bool:
        """Whether a second instance cannot be opened while the first is open."""
        return self._env_sample.is_exclusive

    @property
    def is_vector(self) -> bool:
        """Whether it is a vector environment, whose sub-environments step together."""
        return isinstance(self.sample, VectorAdapter)

    @property
    def is_tensor(self) -> bool:
        """Whether it is a vector environment that takes and returns torch tensors."""
        return self.is_vector and self.capabilities.is_tensor

    @property
    def resets_in_same_step(self) -> bool:
        """Whether it is a vector environment whose autoreset mode is `SAME_STEP`."""
        return isinstance(self.sample, VectorAdapter) and self.sample.mode is SAME_STEP

    @cached_property
    def tensor_form(self) -> Task:
        """The task with `backend="torch"` if it is a bundled one that has it, and else itself."""
        spec = self.bare_env.spec if self.bare_env else None
        if spec and registry.has_tensor_form(spec) and not self.time_limit:
            return replace(self, env=spec.id, keywords={**spec.kwargs, "backend": "torch"})
        return self

    @cached_property
    def fixed_num_envs(self) -> int | None:
        """The size of a vector environment whose size riskzoo cannot choose, or None."""
        if not isinstance(self.sample, VectorAdapter):
            return None
        is_resizable = registry.accepts_num_envs(self.env, self.keywords)
        has_explicit_size = self.is_caller_owned or "num_envs" in self.keywords
        return None if is_resizable and not has_explicit_size else self.sample.size

    @cached_property
    def shared_generators(self) -> list[random_streams.RandomGenerator]:
        """The random generators that all instances share through a class or a module."""
        return random_streams.find_module_generators(self.sample)

    @cached_property
    def exclusive_instance(self) -> ExclusiveInstance:
        """The instance that all simulators lease, if the environment cannot have two."""
        return ExclusiveInstance()

    @cached_property
    def capabilities(self) -> env_checks.EnvCapabilities:
        """The result of `check_env`, which raises `InputError` for an invalid environment."""
        if self.table is None:
            return env_checks.check_env(self)
        return env_checks.EnvCapabilities(
            info_keys=set() if self.table.cost is None else {"cost"},
            has_cost_free_step=self.table.has_cost_free_step,
            mask_source=None if self.table.masks is None else "info",
        )

    @property
    def is_single_instance(self) -> bool:
        """Whether episodes must run one after another, on one instance."""
        return self.capabilities.is_single_instance

    @property
    def has_costs(self) -> bool:
        """Whether steps are known to report `info["cost"]`. If False, a rare step still may."""
        if self.cost_range:
            self.require_info_key("cost", "cost_range")
        return (
            "cost" in self.capabilities.info_keys or self.failure == "cost" or bool(self.cost_range)
        )

    def require_info_key(self, key: str, setting: str) -> None:
        """Reject `setting` if `info[key]` appears neither in the check nor in the user's code.

        A misspelled key would otherwise give an environment that never fails and has no cost.
        """
        reported_keys = self.capabilities.info_keys
        if key in reported_keys:
            return
        user_classes = introspection.list_user_classes(self.sample)
        user_functions = code_analysis.find_reachable_functions(user_classes)
        if not code_analysis.has_constant(user_functions, key):
            raise InputError(
                f"{setting} needs info[{key!r}], which {self.name} does not report (its keys are "
                f"{sorted(map(str, reported_keys))}); correct the key, or report it at every step"
            )

    @property
    def has_masks(self) -> bool:
        """Whether the environment reports which actions are allowed."""
        return self.capabilities.mask_source is not None

    @cached_property
    def failure_rule(self) -> FailureRule | None:
        """The definition of a failed episode, or None if failure is undefined."""
        capabilities = self.capabilities
        if self.failure is None:
            return get_default_rule(
                self.sample, capabilities.info_keys, capabilities.has_cost_free_step
            )
        rule = FailureRule.parse(self.failure)
        info_key = "cost" if rule.kind == "cost" else rule.key
        if info_key:
            self.require_info_key(info_key, f"failure={rule}")
        return None if rule.kind == "none" else rule

    @property
    def fails_by_late_cost(self) -> bool:
        """Whether a cost that the check did not see defines failure, once it is reported."""
        is_undefined = self.failure is None and self.failure_rule is None
        return is_undefined and "cost" not in self.capabilities.info_keys

    @cached_property
    def time_limit(self) -> int | None:
        """The number of steps after which the environment truncates an episode, or None."""
        if isinstance(self.sample, VectorAdapter):
            return self.sample.time_limit
        time_limits = (
            get_time_limit(layer)
            for layer in introspection.list_layers(self.sample)
            if isinstance(layer, gymnasium.wrappers.TimeLimit)
        )
        return min(time_limits, default=None)

    @cached_property
    def horizon(self) -> int | None:
        """The maximum number of steps in an episode, or None if it is unknown."""
        max_steps = None if self.table is None else self.table.max_episode_length
        if isinstance(self.bare_env, BatchedEnv) and self.bare_env.horizon < math.inf:
            max_steps = int(self.bare_env.horizon)
        return min(filter(None, (self.time_limit, max_steps)), default=None)

    @cached_property
    def bare_env(self) -> Env | None:
        """The unwrapped environment, if it is built in and its wrappers add only a time limit."""
        *wrappers, inner_env = introspection.list_layers(self.sample)
        is_unmodified = all(
            type(wrapper) in introspection.TRANSPARENT_WRAPPERS for wrapper in wrappers
        )
        return inner_env if is_unmodified and self.is_built_in else None

    @property
    def gamma(self) -> float | None:
        """The discount factor that the environment declares, or None."""
        inner_env = self.sample.unwrapped
        return inner_env.gamma if isinstance(inner_env, DiscountedEnv) else None

    @cached_property
    def table(self) -> Table | None:
        """The transition table, if one describes the environment completely."""
        env = self.bare_env
        if isinstance(env, FiniteEnv):
            return env.table
        is_toy_text = type(env).__module__.startswith("gymnasium.envs.toy_text")
        # Taxi's `fickle_passenger` changes the destination outside the table `P`.
        if is_toy_text and hasattr(env, "P") and not getattr(env, "fickle_passenger", False):
            return Table.from_toy_text(env)
        return None


def _convert_numpy(value: Any, include_arrays: bool = False) -> Any:
    """Replace NumPy scalars in `value` with Python's, and arrays with lists if `include_arrays`.

    Without `include_arrays`, a container that has no NumPy scalar keeps its identity.
    """
    if isinstance(value, np.generic) or (include_arrays and isinstance(value, np.ndarray)):
        return value.tolist()
    if type(value) not in (dict, list, tuple):
        return value
    is_dict = type(value) is dict
    items = value.values() if is_dict else value
    converted_items = [_convert_numpy(item, include_arrays) for item in items]
    is_unchanged = all(new is old for new, old in zip(converted_items, items, strict=True))
    if is_unchanged and not include_arrays:
        return value
    if is_dict:
        return dict(zip(value, converted_items, strict=True))
    return type(value)(converted_items)

"""Resolves an environment id or import path, and makes the environment through Gymnasium."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    load_env_creator,
    parse_env_id,
)
from gymnasium.vector import VectorEnv

from zoo import plugins
from zoo.envs import VECTORIZED_ENVS
from zoo.errors import InputError, build_unknown_error
from zoo.simulation.introspection import Env

# The keywords that `gymnasium.make` consumes itself, each with a value of its type.
MAKE_KEYWORDS = {"max_episode_steps": 0, "disable_env_checker": True}
MODE_KEYWORD = "vectorization_mode"  # a keyword of `gymnasium.make_vec`
ENTRY_POINT_MODE = "vector_entry_point"  # the mode that uses the id's own vector environment
PYTHON_OBJECT_PREFIXES = ("factory ", "instance ")  # of a `Task.name` that cannot be resolved
CHECK_NUM_ENVS = 4  # the size of a vector environment that is opened only to be checked

AnyEnv = Env | VectorEnv[Any, Any, Any]
type EnvCreator = Callable[..., AnyEnv]


def find_spec(name: str) -> EnvSpec:
    """Return the registered spec of an id, or a new spec for `my_module:MyEnvClass`.

    An id without a version resolves to the highest version.
    """
    if name.startswith(PYTHON_OBJECT_PREFIXES):
        raise InputError(f"the environment came from the Python {name}; pass it again as env=")
    module_name, _, env_name = name.rpartition(":")
    module = plugins.import_module(module_name) if module_name else None
    if env_name.startswith("ALE/"):
        plugins.import_extra("ale_py", "atari")
    if env_name.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gymnasium.registry:
        plugins.import_extra("minatar.gym", "atari").register_envs()
    env_id = env_name
    if env_id not in gymnasium.registry and env_id.replace("/", "").isalnum():
        env_id += f"-v{find_highest_version(*parse_env_id(env_id)[:2])}"
    spec = gymnasium.registry.get(env_id)
    # A user's class may share its name with one of Gymnasium's own environments.
    can_be_user_class = spec is None or str(spec.entry_point).startswith("gymnasium.")
    if can_be_user_class and callable(getattr(module, env_name, None)):
        return EnvSpec(env_name, entry_point=name)
    if spec is None:
        raise build_unknown_error("task", name, gymnasium.registry)
    return spec


def _is_registered(spec: EnvSpec) -> bool:
    return gymnasium.registry.get(spec.id) is spec


def _uses_make_vec(spec: EnvSpec, keywords: Mapping[str, object]) -> bool:
    """Return whether `gymnasium.make_vec` makes the environment.

    An id with both entry points is a vector environment only on request, since its single
    environments give each episode its own seed.
    """
    is_requested = MODE_KEYWORD in keywords or (has_tensor_form(spec) and "backend" in keywords)
    return spec.entry_point is None or (is_requested and _is_registered(spec))


def has_tensor_form(spec: EnvSpec) -> bool:
    """Return whether `spec` is a bundled environment that takes `backend="torch"`."""
    return spec.namespace == "zoo" and spec.name in VECTORIZED_ENVS


def _get_creator(spec: EnvSpec, keywords: Mapping[str, object]) -> EnvCreator:
    """Return the class or function that receives `keywords`."""
    mode = keywords.get(MODE_KEYWORD, ENTRY_POINT_MODE)
    uses_vector_entry_point = _uses_make_vec(spec, keywords) and mode == ENTRY_POINT_MODE
    entry_point = spec.vector_entry_point if uses_vector_entry_point else spec.entry_point
    if entry_point is None:
        raise InputError(f"{spec.id} has no such entry point; leave out env.{MODE_KEYWORD}")
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def add_num_envs(creator: EnvCreator, keywords: dict[str, object]) -> dict[str, object]:
    """Return `keywords`, with a default `num_envs` if `creator` requires that argument."""
    parameter = inspect.signature(creator).parameters.get("num_envs")
    is_required = parameter is not None and parameter.default is parameter.empty
    return {"num_envs": CHECK_NUM_ENVS, **keywords} if is_required else keywords


def make_named_env(name: str, keywords: dict[str, Any]) -> AnyEnv:
    """Make the environment `name`. An unknown keyword raises an error that names the closest."""
    spec = find_spec(name)
    creator = _get_creator(spec, keywords)
    parameters = inspect.signature(creator).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters} | MAKE_KEYWORDS
    uses_make_vec = _uses_make_vec(spec, keywords)
    if uses_make_vec:
        defaults |= {MODE_KEYWORD: "", "num_envs": 0, "vector_kwargs": {}}
    has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    for key, value in keywords.items():
        if key not in defaults and not has_var_keyword:
            raise build_unknown_error(f"keyword of {name}:", key, defaults)
        if type(defaults.get(key)) is int and isinstance(value, float) and value.is_integer():
            keywords[key] = int(value)  # YAML reads 1e3 as a float.
    try:
        with _suppress_mujoco_deprecation() if "half_cheetah" in str(creator) else nullcontext():
            if uses_make_vec:
                return gymnasium.make_vec(spec, **{"num_envs": CHECK_NUM_ENVS, **keywords})
            return _make_env(spec, creator, keywords)
    except TypeError:
        if unknown_keys := keywords.keys() - defaults.keys():
            raise build_unknown_error(f"keyword of {name}:", min(unknown_keys), defaults) from None
        raise


def _make_env(spec: EnvSpec, creator: EnvCreator, keywords: dict[str, object]) -> AnyEnv:
    """Call `gymnasium.make`, unless `creator` turns out to return a vector environment."""
    make_keywords: dict[str, Any] = {"disable_env_checker": True, **keywords}
    if _is_registered(spec):
        return gymnasium.make(spec.id, **make_keywords)
    if isinstance(creator, type) and not issubclass(creator, VectorEnv):
        return gymnasium.make(spec, **make_keywords)
    is_vector_creator = isinstance(creator, type) or _has_num_envs_parameter(creator)
    creator_keywords = {
        key: value
        for key, value in keywords.items()
        if is_vector_creator or key not in MAKE_KEYWORDS
    }
    inner_env = creator(**add_num_envs(creator, creator_keywords))
    if not isinstance(inner_env, VectorEnv):
        env = gymnasium.make(replace(spec, entry_point=lambda **_: inner_env), **make_keywords)
        env.unwrapped.spec.entry_point = spec.entry_point  # type: ignore[union-attr]
        return env
    if unused_keys := keywords.keys() - creator_keywords.keys():
        inner_env.close()
        raise InputError(
            f"{spec.entry_point} returns a vector environment, which cannot take {min(unused_keys)}"
        )
    return inner_env


@contextmanager
def _suppress_mujoco_deprecation() -> Iterator[None]:
    """Suppress the notice about `settotalmass`, which each load of HalfCheetah prints and logs."""
    import mujoco

    previous_handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(
        lambda message: "settotalmass" in message or warnings.warn(message, stacklevel=1)
    )
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous_handler)


def _has_num_envs_parameter(creator: object) -> bool:
    return callable(creator) and "num_envs" in inspect.signature(creator).parameters


def accepts_device(env: object, keywords: Mapping[str, object]) -> bool:
    """Return whether the id, class or function `env` takes the keyword `device`."""
    creator = _get_creator(find_spec(env), keywords) if isinstance(env, str) else env
    return callable(creator) and "device" in inspect.signature(creator).parameters


def accepts_num_envs(env: object, keywords: Mapping[str, object]) -> bool:
    """Return whether the id, class or function `env` makes a vector environment of any size."""
    if not isinstance(env, str):
        return _has_num_envs_parameter(env)
    spec = find_spec(env)
    return _uses_make_vec(spec, keywords) or _has_num_envs_parameter(_get_creator(spec, keywords))

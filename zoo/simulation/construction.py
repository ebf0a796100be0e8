"""Constructs and wraps an environment, and detects whether it can have a second instance."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from zoo import plugins
from zoo.errors import InputError
from zoo.simulation import code_analysis, introspection, random_streams, registry, step_results
from zoo.simulation.introspection import Env
from zoo.simulation.registry import AnyEnv, EnvCreator
from zoo.simulation.vector import VectorAdapter

type EnvReference = str | EnvCreator | AnyEnv
type WrapperSpec = tuple[object, dict[str, object]]  # a class or its import path, and keywords


class EnvSample(NamedTuple):
    """An instance to read attributes from. The properties of `Task` describe the flags."""

    env: Env
    observation_space: gymnasium.Space[object]
    action_space: gymnasium.Space[object]
    is_built_in: bool
    is_caller_owned: bool
    is_exclusive: bool


def open_env(
    name: str, reference: EnvReference, keywords: dict[str, object], wrappers: Sequence[WrapperSpec]
) -> Env:
    """Construct and wrap an environment. Errors become an `InputError` that mentions `name`."""
    try:
        # The fixed seed makes a constructor's draws from global generators equal in all instances.
        with step_results.prefix_errors(name), random_streams.seed_global_generators(0):
            return _wrap_env(_construct_env(name, reference, keywords), wrappers)
    except InputError:
        raise
    except (TypeError, ValueError, AssertionError, OSError, gymnasium.error.Error) as error:
        raise InputError(f"cannot make {name} with {keywords}: {error}") from error


def _construct_env(name: str, reference: EnvReference, keywords: dict[str, object]) -> AnyEnv:
    if isinstance(reference, str):
        return registry.make_named_env(reference, keywords)
    if isinstance(reference, gymnasium.Env | VectorEnv):
        if keywords:
            raise InputError(f"{name} exists already, so it cannot take {keywords}")
        return reference
    env = reference(**registry.add_num_envs(reference, keywords))
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise InputError(
            f"{name} returned a {code_analysis.get_import_path(env)}; "
            "return a gymnasium.Env or VectorEnv"
        )
    return env


def _wrap_env(env: AnyEnv, wrappers: Sequence[WrapperSpec]) -> Env:
    is_vector = isinstance(env, VectorEnv)
    base_class = VectorWrapper if is_vector else gymnasium.Wrapper
    base_name = "gymnasium.vector.VectorWrapper" if is_vector else "gymnasium.Wrapper"
    for wrapper, keywords in wrappers:
        wrapper_class = plugins.resolve_import_path(wrapper)
        is_valid = isinstance(wrapper_class, type) and issubclass(wrapper_class, base_class)
        if not is_valid:
            raise InputError(f"'{plugins.get_import_path(wrapper)}' is not a {base_name} class")
        env = wrapper_class(env, **keywords)
    return VectorAdapter(env) if isinstance(env, VectorEnv) else env


def open_sample(name: str, reference: EnvReference, open_instance: Callable[[], Env]) -> EnvSample:
    """Open an instance, try to open a second, and close both unless the caller owns them."""
    env = open_instance()
    for attribute in "observation_space", "action_space":
        if not isinstance(getattr(env, attribute, None), gymnasium.Space):
            env.close()
            raise InputError(f"{name} has no {attribute}; set it to a gymnasium.spaces.Space")
    spaces = env.observation_space, env.action_space
    is_built_in = introspection.is_built_in(env)
    is_caller_owned = False
    is_exclusive = False
    if not (_has_trusted_entry_point(reference) and is_built_in):
        try:
            second_env = open_instance()
        except Exception:  # A license, a port or a device that is in use may raise anything.
            is_exclusive = True
        else:
            inner_env = introspection.list_layers(env)[-1]
            is_caller_owned = introspection.list_layers(second_env)[-1] is inner_env
            is_exclusive = is_caller_owned
            if not is_caller_owned:
                second_env.close()
    if not is_caller_owned:
        env.close()
    return EnvSample(env, *spaces, is_built_in, is_caller_owned, is_exclusive)


def _has_trusted_entry_point(reference: EnvReference) -> bool:
    if not isinstance(reference, str):
        return False
    entry_point = str(registry.find_spec(reference).entry_point)
    return any(entry_point.startswith(f"{package}.") for package in introspection.TRUSTED_PACKAGES)

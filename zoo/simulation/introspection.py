"""Inspects an environment's wrappers and attributes, and tells library code from a user's."""

import inspect
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from zoo.simulation.vector import VectorAdapter

Env = gymnasium.Env[Any, Any]

# The environments of these packages are known to follow Gymnasium's interface and their seeds.
TRUSTED_PACKAGES = ("gymnasium", "zoo", "ale_py")
TRANSPARENT_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
NON_DYNAMICS_METHODS = ("render", "render_frame", "close")
MAX_MEMBER_DEPTH = 3
MAX_CONTAINER_SIZE = 100


def list_layers(env: object) -> list[Any]:
    """Return the wrappers from the outermost inward, followed by the environment itself.

    A vector environment is followed by its sub-environments' layers, if they are in this process.
    """
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        return [env, *list_layers(env.env)]
    if isinstance(env, VectorAdapter):
        return [env, *list_layers(env.vector)]
    sub_envs = env.envs if isinstance(env, SyncVectorEnv) else []
    return [env, *(layer for sub_env in sub_envs for layer in list_layers(sub_env))]


def _is_trusted_module(module: str) -> bool:
    return module.partition(".")[0] in TRUSTED_PACKAGES


def _runs_only_library_code(layer: Env) -> bool:
    """Return False if a subclass, or a patch of the class or the object, changes the dynamics."""
    library_classes = [cls for cls in type(layer).__mro__ if _is_trusted_module(cls.__module__)]
    for name in {"action_masks"}.union(*map(vars, library_classes)):
        if name.startswith("__") or name in NON_DYNAMICS_METHODS:
            continue
        attribute = inspect.getattr_static(layer, name, None)
        if name in vars(layer) and callable(attribute):
            return False
        getter = attribute.fget if isinstance(attribute, property) else attribute
        if inspect.isfunction(getter) and not _is_trusted_module(getter.__globals__["__name__"]):
            return False
    return True


def is_built_in(env: Env) -> bool:
    """Return whether an episode of `env` runs no code of the user's."""
    layers = list_layers(env)
    has_known_wrappers = all(
        type(wrapper) in (*TRANSPARENT_WRAPPERS, wrappers.AtariPreprocessing)
        or type(wrapper).__module__ == "zoo.envs.atari"
        for wrapper in layers[:-1]
    )
    return has_known_wrappers and all(map(_runs_only_library_code, layers))


def list_members(roots: Iterable[object], depth: int = MAX_MEMBER_DEPTH) -> Iterator[object]:
    """Yield `roots` and the objects in their attributes and small containers, each once."""
    visited: dict[int, object] = {}
    for _ in range(depth + 1):
        frontier = {id(member): member for member in roots if id(member) not in visited}
        visited |= frontier
        yield from frontier.values()
        roots = [child for member in frontier.values() for child in _list_children(member)]


def _list_children(member: object) -> list[object]:
    if isinstance(member, dict | list | tuple):
        if len(member) > MAX_CONTAINER_SIZE:
            return []
        return list(member.values() if isinstance(member, dict) else member)
    if inspect.ismethod(member) or inspect.isbuiltin(member):
        return [member.__self__]
    if isinstance(member, type | ModuleType | gymnasium.Space) or not hasattr(member, "__dict__"):
        return []
    return [value for name, value in vars(member).items() if name != "_np_random"]


def list_user_classes(env: Env) -> list[type]:
    """Return the classes and base classes of `env` and its wrappers that no library defines."""
    classes = (cls for layer in list_layers(env) for cls in type(layer).__mro__)
    return [
        cls
        for cls in dict.fromkeys(classes)
        if not _is_trusted_module(cls.__module__)
        and cls.__module__ not in ("builtins", "typing", "abc")
    ]

"""Resolves the policy and the environment or dataset that a user names."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from gymnasium.spaces import flatdim

from zoo import plugins
from zoo.datasets.dataset import OfflineDataset
from zoo.errors import InputError
from zoo.evaluation.adapters import PolicyLike
from zoo.policy.base import Policy, Risk
from zoo.policy.origin import build_origin_task
from zoo.policy.trust import Trust, get_trust_rank
from zoo.simulation import code_analysis
from zoo.simulation.source import DataSource, TaskLike, build_source


def load_policy_like(
    policy: object,
    *,
    risk: Risk = None,
    torso: Any = None,
    seed: int | None = None,
    trusted: Trust = False,
) -> PolicyLike:
    """Load a policy from any reference that `zoo.evaluate` accepts.

    The keywords are those of `zoo.load_policy`. A `Policy` keeps its own `trusted` if that is
    higher.

    Args:
        policy: A `Policy`, its directory, a `models:/` URI, a function of one observation, an
            object with `predict`, or `my_module:name` of one of those. A class is instantiated
            without arguments.

    Returns:
        A `Policy`, a callable or an object with `predict`.
    """
    if isinstance(policy, str) and plugins.is_import_path(policy):
        policy = plugins.resolve_import_path(policy)
    if isinstance(policy, Path | str):
        if str(policy).endswith(".zip"):
            raise InputError(
                f"{policy} is not a policy directory; load it in a module of yours, as in "
                "model = PPO.load(path), and give my_module:model"
            )
        from zoo.tracking.loading import load_policy

        return load_policy(policy, risk=risk, torso=torso, seed=seed, trusted=trusted)
    if isinstance(policy, Policy):
        if get_trust_rank(trusted) > get_trust_rank(policy.trusted):
            policy = copy.copy(policy)
            policy.trusted = trusted
        return policy.with_risk(risk)
    if risk is not None:
        raise InputError(
            f"risk={risk} requires a quantile policy, not {code_analysis.get_import_path(policy)}"
        )
    if isinstance(policy, type):
        try:
            policy = policy()
        except TypeError as error:
            raise InputError(
                f"cannot instantiate {code_analysis.get_import_path(policy)}: {error}"
            ) from error
    if not (callable(policy) or hasattr(policy, "predict")):
        raise InputError(
            "policy must be a directory, a models:/ URI, a function or an object with predict, "
            f"not a {code_analysis.get_import_path(policy)}"
        )
    return policy


def resolve_task(policy: PolicyLike, env: TaskLike | None) -> DataSource:
    """Return the source that `env` names, or else the one that `policy` was trained on."""
    if env is not None:
        return build_source(env)
    if not (isinstance(policy, Policy) and "task" in policy.origin):
        raise InputError(
            f"{code_analysis.get_import_path(policy)} names no environment; give one with env= "
            "(--env)"
        )
    return build_origin_task(policy)


def resolve_task_or_dataset(
    policy: PolicyLike, env: TaskLike | None, log: TaskLike | None
) -> DataSource:
    """Resolve `env` or `log`, as `resolve_task` does.

    A dataset is read with its current content, and by default with the keys that training used.
    """
    if env is not None and log is not None:
        raise InputError("give an environment (--env) or a dataset (--log), not both")
    source = resolve_task(policy, env if log is None else log)
    if not isinstance(source, OfflineDataset):
        if log is not None:
            raise InputError(
                f"log={source.name} is not a dataset; give a .parquet or .csv file, or minari:ID"
            )
        return source
    training_source = policy.origin.get("task", {}) if isinstance(policy, Policy) else {}
    training_keys = training_source.get("log_keys") or {}
    return replace(source, log_keys={**training_keys, **source.log_keys}, digest=None)


def check_spaces(policy: PolicyLike, source: DataSource) -> None:
    """Reject a policy whose spaces differ from those of `source` in type or size.

    Their bounds may differ, as they do when a keyword changes a horizon.
    """
    for name in "observation_space", "action_space":
        expected = getattr(policy, name, None)
        actual = getattr(source, name)
        if expected is None:
            continue
        # Stable-Baselines3 transposes the channels of an image by itself.
        shapes_match = expected.shape == actual.shape or not isinstance(policy, Policy)
        if not (
            shapes_match and type(expected) is type(actual) and flatdim(expected) == flatdim(actual)
        ):
            raise InputError(
                f"the policy was trained for {expected}, but {source.name} has {actual}"
            )

"""The rules that define a failed episode."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.internals.environments import terminates_when_unhealthy
from zoo.simulation.introspection import Env, list_layers

if TYPE_CHECKING:
    from torch import Tensor

SUCCESS_KEY = "is_success"
RULE_SYNTAX = "cost, terminated, unsuccessful, info:KEY, return_below:X or none"
PENDULUM_CLASS_NAMES = ("InvertedPendulumEnv", "InvertedDoublePendulumEnv")


@dataclass(frozen=True)
class FailureRule:
    """A parsed rule in the syntax of `RULE_SYNTAX`, to which `str` converts it back."""

    kind: str  # the text before the colon
    key: str = ""  # the key of `info` that the rule reads, other than "cost"
    level: float = 0.0  # the X of `return_below:X`

    @classmethod
    def parse(cls, text: object) -> FailureRule:
        """Parse the setting `failure`, or raise `InputError`."""
        kind, _, argument = (token.strip() for token in str(text).partition(":"))
        if kind in ("cost", "terminated", "unsuccessful", "none") and not argument:
            return cls(kind, SUCCESS_KEY if kind == "unsuccessful" else "")
        if kind == "info" and argument:
            return cls(kind, argument)
        with suppress(ValueError):
            if kind == "return_below" and math.isfinite(float(argument)):
                return cls(kind, level=float(argument))
        raise InputError(f"failure is one of {RULE_SYNTAX}, not {text!r}")

    def update_failed[Values: (Array, Tensor)](
        self, failed: Values, flags: Values, returns: Values, terminated: Values, ended: Values
    ) -> Values:
        """Return whether each episode has failed after a step. All arguments have shape [N].

        Args:
            failed: Whether it had failed before the step.
            flags: Whether the step's `info[key]` is set, or under the rule `cost` it had a cost.
            returns: The reward so far, including this step's.
            terminated: Whether the step terminated the episode.
            ended: Whether it terminated or truncated the episode.
        """
        if self.kind == "terminated":
            return ended & terminated
        if self.kind == "return_below":
            return ended & (returns < self.level)
        return ended & ~flags if self.kind == "unsuccessful" else failed | flags

    def __str__(self) -> str:
        suffixes = {"info": f":{self.key}", "return_below": f":{self.level:.15g}"}
        return self.kind + suffixes.get(self.kind, "")


def get_default_rule(
    env: Env, info_keys: Collection[str], has_cost_free_step: bool
) -> FailureRule | None:
    """Return the first that applies of `cost`, `unsuccessful` and, for a robot, `terminated`.

    `cost` applies only if some steps have a cost and others do not.
    """
    if "cost" in info_keys and has_cost_free_step:
        return FailureRule.parse("cost")
    if SUCCESS_KEY in info_keys:
        return FailureRule.parse("unsuccessful")
    inner_env = list_layers(env)[-1]
    for cls in type(inner_env).__mro__:
        if cls.__module__.startswith("gymnasium.envs.mujoco") and (
            cls.__name__ in PENDULUM_CLASS_NAMES or terminates_when_unhealthy(inner_env)
        ):
            return FailureRule.parse("terminated")
    return None

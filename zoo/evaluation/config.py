"""The settings of an evaluation."""

import math
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt

from zoo.settings import Fraction, Settings, TailMass
from zoo.simulation.source import DataSource
from zoo.simulation.task import Task

MAX_EPISODES = 10_000_000
MAX_DEFAULT_EPISODES = 1_000_000
TAIL_EPISODES = 30  # the default episode count puts this many in the lower tail of mass `alpha`
MAX_EPISODE_STEPS = 100_000  # a longer episode without a time limit is taken to be endless


class EvaluationConfig(Settings):
    """How a policy is evaluated. A field that is None gets its value from the environment.

    Attributes:
        episodes: The number of episodes.
        seed: Determines the episodes and the sampled actions.
        alpha: The tail mass of VaR and CVaR.
        gamma: The discount factor of the return.
        deterministic: Take the most likely action. If the environment does not set it either, the
            policy's own default applies.
        fixed_start: Reset every episode with the same seed.
        exact: Solve the metrics where the environment is finite, instead of sampling them.
        max_steps: Truncates the episodes of an environment without a time limit.
    """

    episodes: int | None = Field(None, ge=2, le=MAX_EPISODES)
    seed: NonNegativeInt = 0
    alpha: TailMass = 0.1
    gamma: Fraction | None = None
    deterministic: bool | None = None
    fixed_start: bool = False
    exact: bool = True
    max_steps: PositiveInt | None = None

    def resolve_defaults(self, task: DataSource) -> Self:
        """Return a copy with the defaults of `task` in the fields that are None.

        The paper's environments get its protocol, and all others the undiscounted return.
        """
        tail_minimum = min(count_episodes_for_tail(self.alpha), MAX_DEFAULT_EPISODES)
        env = None if task.is_dataset else task.sample.unwrapped
        defaults = {
            "episodes": max(get_default_episodes(task), tail_minimum),
            "gamma": task.gamma or 1.0,
            "deterministic": getattr(env, "scored_greedily", False) or None,
        }
        unset = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)

    @property
    def discount(self) -> float:
        """`gamma`, once it has been resolved for an environment."""
        assert self.gamma is not None, "gamma is None until it is resolved for an environment"
        return self.gamma

    def get_max_steps(self, task: DataSource) -> int | None:
        """Return `max_steps` if it truncates the episodes of `task`, or else None."""
        return None if task.is_dataset or task.time_limit else self.max_steps

    def get_horizon(self, task: Task) -> int:
        """Return the maximum number of steps that an episode of `task` is run for."""
        return task.time_limit or self.max_steps or task.horizon or MAX_EPISODE_STEPS


def get_default_episodes(task: DataSource) -> int:
    """Return the minimum of the default episode count: the paper's 800 on small environments."""
    return 800 if task.gamma or task.table else 100


def count_episodes_for_tail(alpha: float, tail_size: int = TAIL_EPISODES) -> int:
    """Return the number of episodes that puts `tail_size` of them in a tail of mass `alpha`."""
    return math.ceil(tail_size / alpha - 1e-9)

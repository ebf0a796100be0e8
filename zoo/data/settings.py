"""Settings of the DataModules: the `data.*` keys."""

from typing import ClassVar, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from zoo.settings import Fraction, Settings

MAX_ENVS = 16_384
MAX_BATCH_STEPS = 4_194_304
MAX_BUDGETS = {"steps": 10**11, "episodes": 10**9}
# The numbers of dataset episodes that suffice to train, and to estimate a tail metric.
SUFFICIENT_TRAINING_EPISODES = 3000
SUFFICIENT_HELD_OUT_EPISODES = 2000
SINGLE_RANK_MESSAGE = (
    "tabular and linear agents update after every step, on one CPU core; "
    "to use more, fan seeds out with zoo study"
)


class DataSettings(Settings):
    """The settings of a DataModule.

    Attributes:
        data_class: The DataModule's import path. It is a string since importing Lightning is slow.
        unit: The unit of the budget.
    """

    data_class: ClassVar[str]
    unit: ClassVar[str] = "steps"


class RolloutSettings(DataSettings):
    """The settings of a `RolloutDataModule`."""

    data_class = "zoo.data.rollout:RolloutDataModule"

    num_envs: PositiveInt = Field(16, le=MAX_ENVS, description="environments on each rank")
    rollout_steps: PositiveInt = Field(256, description="steps of each environment in a batch")
    stagger: bool = Field(False, description="start with short episodes, then spread their ages")
    paired: bool = Field(False, description="pairs of environments share their episodes' seeds")

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        steps = self.num_envs * self.rollout_steps
        if steps > MAX_BATCH_STEPS:
            raise ValueError(
                f"num_envs times rollout_steps is {steps:,}, past the limit of {MAX_BATCH_STEPS:,}"
            )
        return self


class ReplaySettings(RolloutSettings):
    """The settings of a `ReplayDataModule`."""

    data_class = "zoo.data.replay:ReplayDataModule"

    num_envs: PositiveInt = Field(8, le=MAX_ENVS, description="environments on each rank")
    rollout_steps: PositiveInt = Field(16, description="steps of each environment in a batch")
    steps_per_update: float = Field(8, ge=0.001, description="steps, of all ranks, for each update")
    buffer_size: PositiveInt = Field(50_000, description="steps that all ranks keep together")
    warmup_steps: NonNegativeInt = Field(1000, description="steps before the first update")
    random_warmup: bool = Field(True, description="those steps take uniformly random actions")
    n_step: PositiveInt = Field(
        3, le=10_000, description="rewards in a target, up to an exploring action"
    )
    exploration: Fraction = Field(0.2, description="fraction of training for epsilon to fall")
    final_epsilon: Fraction = Field(0.05, description="final probability of a random action")


class LogSettings(DataSettings):
    """The settings of a `LogDataModule`."""

    data_class = "zoo.data.logged:LogDataModule"

    held_out: float | None = Field(
        None, ge=0, lt=1, description="fraction of a log's episodes held out for the estimate"
    )

    def get_held_out_fraction(self, episodes: int) -> float:
        """Return `held_out`. It defaults to 0.2, or more if `episodes` leaves enough to train."""
        if self.held_out is not None:
            return self.held_out
        spare_episodes = min(episodes - SUFFICIENT_TRAINING_EPISODES, SUFFICIENT_HELD_OUT_EPISODES)
        return max(spare_episodes / episodes, 0.2)


class DifferentiableSettings(DataSettings):
    """The settings of a `DifferentiableDataModule`."""

    data_class = "zoo.data.differentiable:DifferentiableDataModule"
    unit = "episodes"

    num_envs: int = Field(512, ge=2, le=MAX_ENVS, description="episodes in a batch, on each rank")


class EpisodeSettings(DataSettings):
    """The settings of an `EpisodeDataModule`."""

    data_class = "zoo.data.episodes:EpisodeDataModule"
    unit = "episodes"

    blocks: PositiveInt = Field(20, description="batches of episodes, and points on the curve")
    curve_episodes: NonNegativeInt = Field(
        100, le=1_000_000, description="extra episodes scored for each point"
    )
    max_episode_steps: PositiveInt = Field(10_000, description="time limit if the task has none")

"""The base class of the DataModules that collect segments from environments."""

import logging
import math
from collections.abc import Callable
from typing import Any

from zoo.arrays import Array
from zoo.data.base import BaseDataModule, check_memory
from zoo.data.collector import Collector, Snapshot
from zoo.data.interface import get_observation_coder
from zoo.data.segment import Segment, State
from zoo.data.settings import RolloutSettings
from zoo.data.tensor_collector import TensorCollector
from zoo.data.vector_collector import VectorCollector
from zoo.distributed import gather_rows
from zoo.errors import TrainingError
from zoo.seeding import Purpose
from zoo.simulation.factory import build_simulator
from zoo.simulation.source import build_task
from zoo.simulation.task import Task
from zoo.simulation.vector_simulator import VectorSimulator

MIN_CURVE_EPISODES = 50  # behind each point of the learning curve
# Under `data.stagger`, episodes last one rollout for this fraction of training. An untrained policy
# would otherwise reach states, such as a huge stock, whose rewards dominate all others.
SHORT_EPISODES_FRACTION = 0.03

logger = logging.getLogger(__name__)


class OnlineDataModule(BaseDataModule):
    """Steps `settings.num_envs` sub-environments on each rank. A subclass defines `collect_batch`.

    A vector environment of a fixed size replaces `settings.num_envs` with that size.

    Args:
        task: A `Task`, or a value that `Task` accepts.
        steps: The budget of all ranks, rounded down to whole steps of every sub-environment.
        settings: The `data.*` settings. Defaults to `settings_class()`.
        seed: Seeds the episodes, the sampled actions and the minibatches.
        threads: The maximum number of cores that step the environment. A slow environment then
            steps in worker processes, which do not see what your program changes during training.
            By default there are no workers, and MuJoCo's physics uses all cores, or one for each
            rank of a distributed run.
    """

    settings_class: type[RolloutSettings] = RolloutSettings
    settings: RolloutSettings
    task: Task
    collector: Collector | TensorCollector

    def __init__(
        self,
        task: Task | str,
        steps: int,
        settings: RolloutSettings | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        super().__init__(build_task(task), steps, seed)
        self.settings = settings or self.settings_class()
        self.threads = threads
        if self.task.fixed_num_envs:
            self.settings = self.settings.model_copy(update={"num_envs": self.task.fixed_num_envs})
        elif self.task.is_single_instance and not self.task.is_vector:
            batch_steps = self.settings.num_envs * self.settings.rollout_steps
            self.settings = self.settings.model_copy(
                update={"num_envs": 1, "rollout_steps": batch_steps}
            )

    @property
    def width(self) -> int:
        """The number of sub-environments over all ranks."""
        return self.settings.num_envs * self.ranks

    def prepare_training(self) -> None:
        self.budget = max(self.budget // self.width, 1) * self.width
        self._check_rollout_memory()
        spec = self.task.sample.unwrapped.spec
        if spec and spec.vector_entry_point and not self.task.is_built_in:
            logger.info(
                "%s steps as single environments, each episode with its own seed; "
                "env.vectorization_mode=vector_entry_point steps its vector form",
                self.task.name,
            )
        self.build_collector()

    def _check_rollout_memory(self) -> None:
        coder = get_observation_coder(self.agent.policy)
        batch_steps = min(self.settings.num_envs * self.settings.rollout_steps, self.budget)
        observation_bytes = math.prod(coder.shape) * coder.dtype.itemsize
        check_memory("a rollout", 4 * batch_steps * observation_bytes, "data.rollout_steps")

    def sample_memory(self, count: int) -> Array:
        return self.agent.sample_exploration_memory(count, self.streams[Purpose.ACTIONS])

    def build_collector(self) -> None:
        """Open the environments, and set `collector`."""
        simulator = build_simulator(self.task, self.settings.num_envs, self.threads)
        simulator.max_steps = getattr(self.agent.settings, "episode_steps", None)
        arguments = self.agent.policy, self.streams[Purpose.EPISODES], self.sample_memory
        if isinstance(simulator, VectorSimulator):
            self.collector = VectorCollector(simulator, *arguments)
        else:
            self.collector = Collector(simulator, *arguments, self.settings.paired)

    def restart_episodes(self) -> None:
        self.collector.restart()

    def close(self) -> None:
        if hasattr(self, "collector"):
            self.collector.simulator.close()

    def count_batches(self) -> int:
        return math.ceil(self.budget / (self.width * self.settings.rollout_steps))

    def collect_segment(self, choose_actions: Callable[[State[Any]], Any]) -> Segment[Any]:
        """Collect `settings.rollout_steps` steps, or the rest of the budget, and advance `used`.

        Args:
            choose_actions: Maps the state of all E sub-environments to actions [E, action_size].

        Returns:
            This rank's segment.
        """
        steps = min(self.settings.rollout_steps, (self.budget - self.used) // self.width)
        try:
            segment = self.collector.collect(choose_actions, steps)
        except TrainingError as error:
            raise TrainingError(f"{error}, after {self.used:,} steps of training") from None
        self.used += steps * self.width
        self.steps = self.used
        returns = gather_rows(segment.returns.tolist())
        window = max(MIN_CURVE_EPISODES, len(returns))
        self.recent_returns = (self.recent_returns + returns)[-window:]
        is_staggering = self.settings.stagger and not self.recent_returns
        if is_staggering and isinstance(self.collector, Collector):
            segment_count = (self.progress - SHORT_EPISODES_FRACTION) * self.count_batches()
            self.collector.stagger_episodes(max(round(segment_count), 0))
        return segment

    def create_snapshot(self) -> Snapshot:
        return super().create_snapshot() | {"collector": self.collector.state_dict()}

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        super().restore_snapshot(snapshot)
        self.replayed_exactly = self.collector.load_state_dict(snapshot["collector"])

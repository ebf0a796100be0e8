"""Lightning's learning-rate finder, which replaces the Trainer's callbacks while it runs.

The finder trains on one fixed batch with fixed running statistics, so that only the learning rate
changes the loss. It then restores the agent and the DataModule from a checkpoint.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.tuner import lr_finder
from torch import Tensor

from zoo.agents.callback import count_global_step
from zoo.agents.module import AgentModule, get_callbacks
from zoo.errors import InputError

# The finder suggests the rate with the steepest slope on a linear axis. On any smooth curve that is
# the smallest rate, so a loss counts as unchanged until it has moved by this fraction.
MIN_LOSS_CHANGE = 0.05


def is_searching(trainer: Trainer) -> bool:
    """Return whether the finder has replaced the callbacks of `trainer` with its own."""
    callbacks = get_callbacks(trainer)
    return any(type(callback).__module__ == lr_finder.__name__ for callback in callbacks)


class SearchLoader(Callback):
    """The finder's data loader, and the callback that replaces `AgentCallback`.

    Args:
        agent: The agent whose Trainer runs the finder.
        collect_batch: Returns the batch, a dataclass with the fields `last` and `rng`.
    """

    def __init__(self, agent: AgentModule, collect_batch: Callable[[], Any]) -> None:
        if not agent.settings.neural:
            raise InputError("lr_find needs an agent with a network; tune step sizes with zoo tune")
        self.agent = agent
        self.collect_batch = collect_batch
        self.first_loss: Tensor | None = None
        trainer = agent.trainer
        self.batch_count = trainer.max_steps - trainer.global_step
        get_callbacks(trainer).append(self)
        agent.prepare_optimization()
        parameters = dict(agent.named_parameters(remove_duplicate=False))
        self.statistics = {
            name: copy.deepcopy(value)
            for name, value in agent.state_dict().items()
            if name not in parameters
        }

    def __len__(self) -> int:
        return self.batch_count

    def __iter__(self) -> Iterator[object]:
        batch = self.collect_batch()
        for _ in range(self.batch_count):
            yield replace(batch, last=False, rng=copy.deepcopy(batch.rng))

    def filter_loss(self, loss: Tensor) -> Tensor:
        """Return `loss`, or the first batch's loss if the two are within `MIN_LOSS_CHANGE`."""
        if self.first_loss is None:
            self.first_loss = loss
        is_unchanged = abs(loss - self.first_loss) < MIN_LOSS_CHANGE * self.first_loss
        return self.first_loss if is_unchanged else loss

    def on_train_batch_start(self, trainer: Trainer, *_: object, **__: object) -> None:
        self.previous_step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, *_: object, **__: object) -> None:
        count_global_step(trainer, self.previous_step)
        self.agent.recorded.clear()
        self.agent.load_state_dict(self.statistics, strict=False)
        if not self.agent.automatic_optimization:
            trainer.lr_scheduler_configs[0].scheduler.step()  # type: ignore[call-arg]

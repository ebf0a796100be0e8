"""The base class of every agent."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from lightning import Callback
from torch import Tensor
from torch.optim import Optimizer

from zoo.agents import checkpoints, initial_policy, lr_search, optimization
from zoo.agents.callback import AgentCallback
from zoo.agents.checkpoints import Checkpoint
from zoo.agents.module import AgentModule, get_callbacks
from zoo.agents.settings import AgentSettings
from zoo.agents.validation import Validation, ValidationBatch
from zoo.arrays import Array
from zoo.data.interface import AgentLike
from zoo.data.segment import State
from zoo.datasets.dataset import OfflineDataset
from zoo.distributed import get_world_size
from zoo.errors import InputError
from zoo.evaluation.adapters import PolicyLike
from zoo.internals.learning import get_checkpoint_path
from zoo.policy.base import Policy
from zoo.policy.origin import build_stored_task
from zoo.policy.trust import Trust
from zoo.seeding import Purpose, seed_torch
from zoo.simulation.source import DataSource, TaskLike, build_source


class Agent(AgentModule):
    """A LightningModule that owns the parameters of a policy and updates them.

    A subclass sets `settings_class`, and defines `build`, `configure_optimizers` and
    `training_step`. `AgentModule` lists further attributes, such as `settings` and `policy`.

    Args:
        task: A `Task` or an `OfflineDataset`, a value that builds one, or the description of one
            from a checkpoint.
        settings: An instance of `settings_class`, or a mapping of its fields.
        seed: Seeds the initial weights.
        trusted: Which code a mapping in `task` or `settings` may name, as in `zoo.load_policy`.
        changes: Individual settings, which override `settings`.

    Attributes:
        settings_class: The class of `settings`.
        ends_at_truncation: Whether a replay buffer stores a truncated episode as terminated.
        acts_on_tensors: Whether it defines `sample_exploration_tensors`, so that its rollouts from
            a tensor environment hold tensors instead of arrays.
        findings: JSON values that are added to the run's record.
    """

    settings_class: ClassVar[type[AgentSettings]] = AgentSettings
    ends_at_truncation = False
    acts_on_tensors = False

    def __init__(
        self,
        task: TaskLike | dict[str, Any] | None = None,
        settings: AgentSettings | Mapping[str, object] | None = None,
        seed: int = 0,
        trusted: Trust = True,
        **changes: object,
    ) -> None:
        super().__init__()
        if task is None:
            raise InputError("an agent needs task=, also if its checkpoint does not name the task")
        settings_class = self.settings_class
        if isinstance(settings, settings_class):
            settings_class = type(settings)
        if isinstance(settings, Mapping):
            checkpoints.check_stored_settings(settings, trusted)
        self.settings = settings_class.parse({**dict(settings or {}), **changes}, "agent")
        if isinstance(task, Mapping):
            self.task = build_stored_task(task, trusted)
        else:
            self.task = build_source(task)
        self.seed = seed
        self.settings.check_actions(type(self).__name__, self.task)
        self.settings.check_task(self.task)
        self.automatic_optimization = False
        self.save_hyperparameters(
            {
                "task": _serialize_task(self.task),
                "settings": self.settings.model_dump(mode="json"),
                "seed": seed,
            }
        )
        with seed_torch(seed, Purpose.WEIGHTS):
            self.build()
        self.policy.origin = {"task": self.task.describe(), "seed": seed}
        if isinstance(self.task, OfflineDataset):
            self.policy.dataset_space = self.task.dataset_space
        self.policy.needs_mask = self.task.has_masks
        # Episodes in deployment may be longer than the longest one in a dataset.
        self.policy.horizon = None if self.task.is_dataset else self.task.horizon
        self.validation = Validation(self.settings.tail_mass)
        self.recorded = defaultdict(list)
        self.latest_metrics = {}
        self.findings: dict[str, Any] = {}

    def build(self) -> None:
        """Set `self.policy` and create the networks, from `self.task` and `self.settings`.

        Torch's generator is seeded during the call. Also assign `policy.network` to an attribute,
        so that its weights are among the agent's parameters.
        """
        raise NotImplementedError

    def start_from(self, policy: Policy, progress: float = 0.0) -> None:
        """Continue training from a stored policy.

        Args:
            policy: The stored policy, whose weights are copied.
            progress: The fraction of the budget that has already been consumed.
        """
        self.load_weights(policy)
        if "trained_on" in policy.origin:  # the weights still depend on those dataset episodes
            self.policy.origin["trained_on"] = policy.origin["trained_on"]

    def start_from_rule(self, rule: PolicyLike) -> None:
        """Start training from a user's rule.

        Args:
            rule: A function of an observation, or an object with `predict`.
        """
        raise InputError(f"init: {type(self).__name__} cannot start from a rule; use a form of ppo")

    def load_weights(self, policy: Policy) -> None:
        """Copy the weights of a stored policy into `self.policy`.

        Args:
            policy: The stored policy. An `InputError` names the setting or the space that differs.
        """
        self.policy.load_tensors(initial_policy.select_tensors(policy, self.policy))

    @property
    def learning_rate(self) -> float:
        """`settings.learning_rate`, under the name that Lightning's `Tuner` reads and assigns."""
        return float(self.settings.learning_rate)  # type: ignore[attr-defined]

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.settings = self.settings.model_copy(update={"learning_rate": rate})
        self.hparams["settings"] = self.settings.model_dump(mode="json")

    def sample_exploration_actions(
        self, state: State[Array], rng: np.random.Generator, progress: float
    ) -> Array:
        """Sample the actions of one rollout step.

        Args:
            state: The state of this rank's sub-environments, with the leading axis [num_envs].
            rng: The generator for the actions.
            progress: The fraction of the budget that was consumed before this rollout.

        Returns:
            An array of shape [num_envs, action_size], which `policy.decode` accepts.
        """
        return self.policy.choose(state.observations, rng, state.memory, state.masks)

    def sample_exploration_tensors(
        self, state: State[Tensor], generator: torch.Generator, progress: float
    ) -> Tensor:
        """Compute `sample_exploration_actions` on the agent's device, if `acts_on_tensors`.

        Args:
            state: The state of this rank's sub-environments, with the leading axis [num_envs].
            generator: The generator for the actions, on that device.
            progress: The fraction of the budget that was consumed before this rollout.

        Returns:
            A tensor of shape [num_envs, action_size].
        """
        raise NotImplementedError

    def sample_exploration_memory(self, count: int, rng: np.random.Generator) -> Array:
        """Sample the policy's memory at the start of training episodes.

        Args:
            count: The number of episodes.
            rng: The generator for the actions.

        Returns:
            An array of shape [count, memory_size].
        """
        return self.policy.initial_memory(count)

    def forward(
        self, observations: Collection[Any], memory: Array | None = None, masks: Array | None = None
    ) -> Array:
        """Compute the most likely actions.

        Args:
            observations: N observations of the environment, as a sequence, an array or a tensor.
            memory: [N, memory_size]. Defaults to the memory at the start of an episode.
            masks: [N, action_count], true for the allowed actions.

        Returns:
            N actions, in the environment's action space.
        """
        policy = self.policy
        if isinstance(observations, Tensor):
            observations = observations.numpy(force=True)
        encoded = policy.encode_observations(observations)
        masks = policy.validate_masks(observations, masks)
        if memory is None:
            memory = policy.initial_memory(len(encoded))
        return policy.decode(policy.choose(encoded, None, memory, masks))

    def optimize(
        self,
        losses: Mapping[str, Tensor],
        optimizers: Sequence[Optimizer] | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        """Take one gradient step on the sum of `losses`, and record each as `loss/NAME`.

        Args:
            losses: Scalar tensors by name.
            optimizers: The optimizers that take the step. Defaults to all of them.
            max_grad_norm: The maximum gradient norm of each network. Networks are clipped
                separately, so that adding a critic does not change the other updates.
        """
        optimizers = self.trainer.optimizers if optimizers is None else optimizers
        for optimizer in optimizers:
            self._call_hooks("on_before_zero_grad", optimizer)
            optimization.zero_grad(optimizer)
        first_loss, *other_losses = losses.values()
        self.manual_backward(sum(other_losses, first_loss))
        for optimizer in optimizers:
            self._call_hooks("on_before_optimizer_step", optimizer)
        if max_grad_norm is not None:
            self._clip_gradients(max_grad_norm)
        for optimizer in optimizers:
            optimizer.step()
        for name, loss in losses.items():
            self.record(f"loss/{name}", loss.detach())

    def _call_hooks(self, name: str, optimizer: Optimizer) -> None:
        """Call the hook `name` as `LightningOptimizer` would, without counting a `global_step`."""
        for callback in get_callbacks(self.trainer):
            getattr(callback, name)(self.trainer, self, optimizer)
        getattr(self, name)(optimizer)

    def _clip_gradients(self, max_norm: float) -> None:
        for name, parameters in self._networks.items():
            if gradients := optimization.get_gradients(parameters):
                self.record(f"grad_norm/{name}", optimization.clip_norm(gradients, max_norm))

    def backward(self, loss: Tensor, *args: object, **kwargs: object) -> None:
        """Backpropagate `loss`, and average the gradients over the ranks.

        DDP's own averaging fails on several backward passes in a batch, and on unused parameters.
        """
        loss.backward(*args, **kwargs)  # type: ignore[no-untyped-call]
        if get_world_size() > 1:
            optimization.all_reduce_mean(optimization.get_gradients(self.parameters()))

    def anneal(self, factor: float, restart: float = 1.0) -> None:
        """Scale every learning rate, and record the first as `learning_rate`. Call it once a batch.

        If `configure_optimizers` returned schedulers, they take a step instead.

        Args:
            factor: The learning rates become this multiple of their initial values.
            restart: When the schedule starts, or rises again because the run was extended, the
                rates are capped at this multiple of their initial values, and fall from there.
        """
        trainer = self.trainer
        if lr_search.is_searching(trainer):
            return
        if trainer.lr_scheduler_configs:
            for config in trainer.lr_scheduler_configs:
                optimization.step_scheduler(config.scheduler)
        elif factor > 0:
            for optimizer in trainer.optimizers:
                optimization.scale_learning_rates(optimizer, factor, restart)
        self.record("learning_rate", trainer.optimizers[0].param_groups[0]["lr"])

    def record(self, name: str, value: Tensor | float) -> None:
        """Log a diagnostic as its mean over this batch. This is much faster than `self.log`.

        Args:
            name: The name of the metric.
            value: A scalar. The values of one name must be all tensors or all floats.
        """
        self.recorded[name].append(value)

    def get_search_loss(self, names: Iterable[str]) -> Tensor | None:
        """Compute the loss that `training_step` returns for `Tuner.lr_find`.

        Args:
            names: Losses that were passed to `optimize`. They must not be negative, since the
                finder stops at a multiple of the lowest value.

        Returns:
            The sum of their means over this batch, or None if the finder is not running.
        """
        loader = get_callbacks(self.trainer)[-1]
        if not isinstance(loader, lr_search.SearchLoader):
            return None
        means = [torch.stack(self.recorded[f"loss/{name}"]).mean() for name in names]
        return loader.filter_loss(torch.stack(means).sum())

    def get_search_loader(
        self, collect_batch: Callable[[], object]
    ) -> lr_search.SearchLoader | None:
        """Create the data loader of `Tuner.lr_find`.

        Args:
            collect_batch: Returns the batch that the finder trains on.

        Returns:
            The loader, or None if the finder is not running.
        """
        if not lr_search.is_searching(self.trainer):
            return None
        return lr_search.SearchLoader(self, collect_batch)

    def configure_callbacks(self) -> Sequence[Callback] | Callback:
        return [AgentCallback(self)]

    def val_dataloader(self) -> list[ValidationBatch]:
        return self.validation.create_loaders(self, Purpose.VALIDATION)

    def test_dataloader(self) -> list[ValidationBatch]:
        return self.validation.create_loaders(self, Purpose.EVALUATION)

    def validation_step(self, batch: ValidationBatch, batch_idx: int) -> Tensor:
        """Run new episodes, and log `val/mean`, `val/variance` and `val/cvar`.

        Returns:
            The undiscounted returns of this rank's episodes, of shape [episodes].
        """
        return self.validation.run_batch(self, batch, "val")

    def test_step(self, batch: ValidationBatch, batch_idx: int) -> Tensor:
        """Run the episodes of `zoo.evaluate`, and log `test/mean`, `test/variance` and `test/cvar`.

        Returns:
            The undiscounted returns of this rank's episodes, of shape [episodes].
        """
        return self.validation.run_batch(self, batch, "test")

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint |= {"zoo_format": checkpoints.FORMAT, "findings": self.findings}

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        if path := get_checkpoint_path(self):
            checkpoints.check_intact(path)
            checkpoints.check_auto_resume(path, checkpoint, self)
        checkpoints.migrate_checkpoint(checkpoint, self)
        self.findings = checkpoint.get("findings", {})

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Load an agent as Lightning does, after verifying the file's checksums.

        Args:
            checkpoint_path: A path, a URL or a file object.
            args: Passed to Lightning.
            kwargs: Lightning's options, and arguments of the constructor. `trusted` restricts the
                code that the file may name, and defaults to "project".

        Returns:
            The agent, with the stored settings and weights.
        """
        kwargs.setdefault("trusted", "project")
        if isinstance(checkpoint_path, str | Path):
            checkpoints.check_intact(checkpoint_path)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)


if TYPE_CHECKING:
    _: type[AgentLike] = Agent  # mypy checks that an agent provides what a DataModule requires


def _serialize_task(task: DataSource) -> dict[str, object] | None:
    """Return JSON that rebuilds `task`, or None if it has a factory or objects as keywords."""
    try:
        is_named = task.is_dataset or isinstance(task.env, str)
        return json.loads(json.dumps(task.describe())) if is_named else None
    except TypeError:
        return None

"""The callback that runs around each batch of an agent, whichever hooks the agent overrides."""

import zlib

import numpy as np
import torch
from lightning import Callback, Trainer
from torch.nn.parallel import DistributedDataParallel

from zoo import risk
from zoo.agents.module import AgentModule, get_callbacks, get_datamodule
from zoo.agents.optimization import compute_total_norm
from zoo.data.base import BaseDataModule
from zoo.distributed import gather_rows
from zoo.errors import InputError, TrainingError

VALIDATION_COUNT = 20  # in a run whose callbacks monitor a metric
PROGRESS_BAR_METRICS = ("steps", "mean", "variance", "cvar")


def list_monitored_metrics(trainer: Trainer) -> list[str]:
    """List the metrics that callbacks such as EarlyStopping and ModelCheckpoint monitor."""
    names = (getattr(callback, "monitor", None) for callback in get_callbacks(trainer))
    return [name for name in names if isinstance(name, str)]


def has_validation_interval(trainer: Trainer) -> bool:
    """Return whether validation runs during the epoch, once `AgentCallback` is created."""
    return trainer.val_check_interval != 1


def count_global_step(trainer: Trainer, previous_step: int) -> None:
    """Count a batch as one `global_step`, unless Lightning has advanced it past `previous_step`."""
    if trainer.global_step == previous_step and not trainer.lightning_module.automatic_optimization:
        progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        progress.increment_ready()
        progress.increment_completed()


def has_stopped_early(trainer: Trainer) -> bool:
    """Return whether an EarlyStopping callback has ended the run."""
    return any(callback.stopping_reason.value for callback in trainer.early_stopping_callbacks)


class AgentCallback(Callback):
    """Counts each batch, checks the weights, and passes the metrics to callbacks and loggers."""

    def __init__(self, agent: AgentModule) -> None:
        self.agent = agent
        _set_validation_interval(agent.trainer)

    @property
    def datamodule(self) -> BaseDataModule:
        datamodule = get_datamodule(self.agent.trainer)
        assert datamodule is not None, "an agent trains on a DataModule"
        return datamodule

    def setup(self, trainer: Trainer, *_: object, **__: object) -> None:
        if trainer.precision != "32-true":
            raise InputError(f"agents train with precision=32, not {trainer.precision}")
        # This callback runs first, so that the others see the metrics of the current batch.
        callbacks = sorted(get_callbacks(trainer), key=lambda callback: callback is not self)
        trainer.callbacks = callbacks  # type: ignore[attr-defined]

    def on_train_start(self, trainer: Trainer, *_: object, **__: object) -> None:
        agent = self.agent
        if any(config.reduce_on_plateau for config in trainer.lr_scheduler_configs):
            raise InputError("ReduceLROnPlateau is not supported; use a scheduler without a metric")
        is_trainable = any(parameter.requires_grad for parameter in agent.parameters())
        if agent.settings.neural and not is_trainable:
            raise InputError("every parameter of the agent is frozen, so there is nothing to train")
        agent.prepare_optimization()

    def on_train_batch_start(self, trainer: Trainer, *_: object, **__: object) -> None:
        self.previous_step = trainer.global_step
        if isinstance(trainer.model, DistributedDataParallel):
            trainer.model.require_backward_grad_sync = False  # `Agent.backward` averages

    def on_train_batch_end(self, trainer: Trainer, *_: object, **__: object) -> None:
        count_global_step(trainer, self.previous_step)
        if self.agent.settings.neural:
            _check_weights(self.agent)
        metrics = _compute_curve_metrics(self.datamodule, self.agent.settings.tail_mass)
        metrics |= _pop_recorded_means(self.agent)
        _publish_metrics(self.agent, metrics)


def _set_validation_interval(trainer: Trainer) -> None:
    interval = getattr(trainer, "val_check_interval", None)  # a duration leaves it unset
    if interval is None and trainer.world_size > 1:
        raise InputError(
            "val_check_interval cannot be a duration with several ranks, since each would "
            "validate by its own clock; give a number of batches or a fraction"
        )
    # Monitoring callbacks act after a validation or an epoch, and all of training is one epoch.
    # They read a missing interval as an error, and the integer 1 as the end of the epoch.
    if interval is None or (interval == 1 and isinstance(interval, int)):
        trainer.val_check_interval = 0.0  # after each batch; a duration takes precedence
    elif list_monitored_metrics(trainer) and not has_validation_interval(trainer):
        trainer.val_check_interval = 1 / VALIDATION_COUNT


@torch.no_grad()
def _check_weights(agent: AgentModule) -> None:
    """Raise `TrainingError` if the weights are not finite, or differ between the ranks."""
    norms = gather_rows([compute_total_norm(list(agent.parameters())).item()])
    if not np.isfinite(norms).all():
        rate = getattr(agent.settings, "learning_rate", None)
        raise TrainingError(f"the weights diverged; lower agent.learning_rate ({rate})")
    if not np.allclose(norms, norms[0], rtol=1e-6, atol=0):
        raise TrainingError(
            "the ranks' weights differ; call self.optimize or self.manual_backward, and not "
            "loss.backward"
        )


def _compute_curve_metrics(datamodule: BaseDataModule, alpha: float) -> dict[str, float]:
    """Compute the step count and the statistics of the recent returns."""
    metrics = {"steps": float(datamodule.steps)}
    returns = np.array(datamodule.recent_returns)
    if len(returns) > 1:
        metrics |= {
            "mean": float(returns.mean()),
            "variance": float(returns.var(ddof=1)),
            "cvar": float(risk.cvar(returns, alpha)),
            "alpha": alpha,
        }
    return metrics


def _pop_recorded_means(agent: AgentModule) -> dict[str, float]:
    """Clear `agent.recorded`, and return each diagnostic's mean over the batch and the ranks."""
    local_means = {
        name: float(torch.stack(values).mean() if torch.is_tensor(values[0]) else np.mean(values))
        for name, values in agent.recorded.items()
    }
    agent.recorded.clear()
    # The ranks may record different names, so each mean is sent with a checksum of its name.
    keys = {name: zlib.crc32(name.encode()) for name in local_means}
    padding = [-1, 0]  # gives the rows their width on a rank that recorded nothing
    rows = gather_rows([padding, *([keys[name], mean] for name, mean in local_means.items())])
    means = {}
    for name, key in keys.items():
        values = [mean for row_key, mean in rows if row_key == key]
        means[name] = sum(values) / len(values)
    return means


def _publish_metrics(agent: AgentModule, metrics: dict[str, float]) -> None:
    """Replace the previous batch's metrics for the callbacks, the progress bar and the loggers."""
    trainer = agent.trainer
    callback_metrics = trainer.callback_metrics
    for name in agent.latest_metrics.keys() - metrics.keys():
        callback_metrics.pop(name, None)
    values = torch.tensor(list(metrics.values()), dtype=torch.float64)
    callback_metrics.update(zip(metrics, values.unbind(), strict=True))
    agent.latest_metrics = metrics
    trainer.progress_bar_metrics.update(
        {name: metrics[name] for name in PROGRESS_BAR_METRICS if name in metrics}
    )
    for logger in trainer.loggers:
        logger.log_metrics(metrics, int(metrics["steps"]))
        logger.save()

"""Lightning's validation and test loops, in which a batch is a set of episodes to run."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from zoo.agents.callback import VALIDATION_COUNT, has_validation_interval, list_monitored_metrics
from zoo.agents.module import AgentModule, get_datamodule
from zoo.evaluation.config import EvaluationConfig
from zoo.evaluation.episodes import run_episodes
from zoo.risk import metrics
from zoo.seeding import Purpose
from zoo.simulation.source import DataSource, build_task


class ValidationBatch:
    """The episodes that one rank runs. As the only batch, it is also its own data loader."""

    def __init__(self, task: DataSource, config: EvaluationConfig, purpose: Purpose) -> None:
        self.task = task
        self.config = config
        self.purpose = purpose

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[ValidationBatch]:
        yield self


class Validation(nn.Module):
    """Runs an agent's validation and test episodes, and holds the metrics of their returns."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.mean = metrics.Mean()
        self.variance = metrics.Variance()
        self.cvar = metrics.CVaR(alpha)

    def create_loaders(self, agent: AgentModule, purpose: Purpose) -> list[ValidationBatch]:
        """Create the loaders. `fit` gets none without a monitored metric or a chosen interval."""
        trainer = agent.trainer
        if trainer.state.fn == "fit" and not has_validation_interval(trainer):
            return []
        task = getattr(get_datamodule(trainer), "task", agent.task)
        episode_count = max(math.ceil(agent.validation_episodes / trainer.world_size), 2)
        config = EvaluationConfig(
            episodes=episode_count, seed=trainer.global_rank
        ).resolve_defaults(task)
        return [ValidationBatch(task, config, purpose)]

    def run_batch(self, agent: AgentModule, batch: ValidationBatch, prefix: str) -> Tensor:
        """Run the episodes of `batch`, log their metrics under `prefix`, and return the returns."""
        trainer = agent.trainer
        if trainer.state.fn == "fit":
            if trainer.sanity_checking or _is_only_trigger(agent):
                return torch.empty(0)
            agent.log("step", agent.latest_metrics["steps"], batch_size=1)  # the loggers' x axis
        results = run_episodes(
            agent.policy, build_task(batch.task), batch.config, batch.purpose, agent.threads
        )
        returns = torch.from_numpy(results.returns).float()
        for name, metric in ("mean", self.mean), ("variance", self.variance), ("cvar", self.cvar):
            metric.update(returns)
            agent.log(f"{prefix}/{name}", metric, prog_bar=True, batch_size=len(returns))
        return returns


def _is_only_trigger(agent: AgentModule) -> bool:
    """Return whether validation runs only to trigger callbacks that monitor training metrics."""
    trainer = agent.trainer
    return (
        set(list_monitored_metrics(trainer)) <= agent.latest_metrics.keys()
        and trainer.val_check_interval == 1 / VALIDATION_COUNT
    )

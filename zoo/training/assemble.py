"""Constructs the agent and the DataModule of a run."""

import torch
from lightning import Callback, LightningModule, Trainer

from zoo import plugins
from zoo.agents.base import Agent
from zoo.data.base import BaseDataModule
from zoo.evaluation.loading import load_policy_like
from zoo.seeding import Purpose, seed_torch
from zoo.tracking.loading import load_initial_policy
from zoo.training.spec import RunSpec

CURVE_POINT_COUNT = 50
# Below this parameter count, synchronizing several threads or a GPU costs more than it saves.
LARGE_PARAMETER_COUNT = 500_000


def assemble_run(spec: RunSpec) -> tuple[Agent, BaseDataModule]:
    with seed_torch(spec.seed, Purpose.TORCH):  # for layers that are created outside `build`
        agent = plugins.resolve_import_path(spec.agent_class)(spec.task, spec.agent, spec.seed)
    if spec.init and plugins.is_import_path(spec.init):
        agent.start_from_rule(load_policy_like(spec.init))
    elif spec.init:
        agent.start_from(load_initial_policy(spec.init, getattr(spec.agent, "torso", None)))
    data = plugins.resolve_import_path(spec.data_class)(
        spec.task, spec.budget, spec.data, spec.seed
    )
    data.threads = 1
    return agent, data


def is_large(agent: Agent) -> bool:
    """Return whether the agent's networks benefit from several threads or a GPU."""
    has_convolution = any(isinstance(module, torch.nn.Conv2d) for module in agent.modules())
    parameter_count = sum(parameter.numel() for parameter in agent.parameters())
    return has_convolution or parameter_count > LARGE_PARAMETER_COUNT


class Curve(Callback):
    """Records every metric that the agent logs, at evenly spaced points of the budget."""

    def __init__(self, data: BaseDataModule) -> None:
        self.data = data
        self.points: list[dict[str, float]] = []

    def on_train_batch_end(self, trainer: Trainer, agent: LightningModule, *_: object) -> None:
        data = self.data
        last_used = self.points[-1][data.unit] if self.points else 0
        if (
            data.used * CURVE_POINT_COUNT // data.budget
            > last_used * CURVE_POINT_COUNT // data.budget
        ):
            metrics = trainer.callback_metrics.items()
            point = {name: float(value) for name, value in metrics if name != "step"}
            self.points.append({"steps": data.steps, **point, data.unit: data.used})

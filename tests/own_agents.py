"""User-defined agents that the tests name by import path."""

import torch

from zoo.agents.ppo.agent import PPO
from zoo.agents.quantile.agent import QuantileAgent


class TwoOptimisers(PPO):
    """Steps the actor and the critics separately, through Lightning's optimizer wrappers."""

    def configure_optimizers(self):
        return [
            torch.optim.Adam(network.parameters(), 0.01) for network in (self.actor, self.critics)
        ]

    def optimize(self, losses, **_):
        for optimizer, name in zip(self.optimizers(), ("policy", "value"), strict=True):
            optimizer.zero_grad()
            self.manual_backward(losses[name])
            optimizer.step()


class PlainBackward(PPO):
    def manual_backward(self, loss):
        loss.backward()


class OwnConstructor(QuantileAgent):
    def __init__(self, task, settings=None, seed=0):
        super().__init__(task, settings, seed)
        self.extra = torch.nn.Linear(1, 1)

    def losses(self, batch):
        noise = torch.rand(())
        self.log("noise", noise)
        return super().losses(batch) | {"extra": self.extra(noise.reshape(1)).square().sum()}

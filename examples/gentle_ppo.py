"""PPO with one more loss term: zoo train gentle_ppo:GentlePPO Pendulum-v1 --out gentle"""

from zoo.agents.ppo.agent import PPO


class GentlePPO(PPO):
    """Prefers actions near the middle of their range."""

    def losses(self, batch):
        mean_actions = self.actor(batch.inputs, batch.memory)
        return super().losses(batch) | {"effort": 0.1 * mean_actions.square().mean()}

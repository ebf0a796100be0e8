"""Replaces the final policy by the average of the actor's weights late in training."""

from torch import Tensor

from zoo.agents.ppo.weights import copy_weights, flatten_weights, unflatten_weights
from zoo.data.rollout import Rollout
from zoo.networks.statistics import Statistics
from zoo.policy.neural import NeuralPolicy

# The noise and an objective's threshold follow schedules, so they are not averaged.
EXCLUDED_PREFIXES = ("distribution.", "plan.")


class WeightAverage(Statistics):
    """The running mean of the policy's weights over the last `fraction` of training.

    Each update may introduce a failure mode, which only later episodes reveal and correct. The last
    policy has had no later episodes, whereas an average keeps what the late policies agree on.
    """

    count: Tensor
    mean: Tensor

    def __init__(self, fraction: float) -> None:
        super().__init__(count=0, mean=[])
        self.fraction = fraction

    def update_average(self, policy: NeuralPolicy, rollout: Rollout) -> None:
        """Add the updated weights to the mean. After the last rollout, load it into `policy`."""
        if rollout.progress + rollout.budget_fraction <= 1 - self.fraction:
            self.count.zero_()  # a run that is extended restarts its average
            return
        tensors = copy_weights(policy)
        weights = {
            name: tensor
            for name, tensor in tensors.items()
            if not name.startswith(EXCLUDED_PREFIXES)
        }
        vector = flatten_weights(weights)
        self.mean = (self.count * self.mean + vector) / (self.count + 1) if self.count else vector
        self.count += 1
        if rollout.last:
            policy.network.load_state_dict(tensors | unflatten_weights(self.mean, weights))

"""The policy that maximizes the CVaR of the whole episode's return.

CVaR(Z) is the maximum over b of b - E(b - Z)+ / alpha (Rockafellar and Uryasev 2000). The policy
selects b at the start, subtracts each reward from it, and minimizes the expected shortfall below b.
"""

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from zoo import risk as measures
from zoo.agents.quantile.network import ThresholdNetwork
from zoo.agents.quantile.policy import QuantilePolicy
from zoo.arrays import Array
from zoo.errors import InputError
from zoo.policy.base import apply_mask
from zoo.tensors import to_numpy

# The weight of the mean relative to the shortfall. It matters once the threshold is safely met.
TIE_BREAK_WEIGHT = 0.002


class ThresholdPolicy(QuantilePolicy):
    """The policy of `iqn-static`, whose memory is the threshold b.

    Args:
        observation_space: The environment's observation space.
        action_space: A Discrete space.
        gamma: The discount factor, above 0.
        risk: "cvar:ALPHA" or "mean", as a string or a risk measure.
        architecture: The fields of `QuantileArchitecture`.
    """

    memory_size = 1
    memory_name = "threshold"
    network_class = ThresholdNetwork
    network: ThresholdNetwork

    def __init__(
        self,
        observation_space: Space[object],
        action_space: Space[object],
        gamma: float,
        risk: measures.RiskMeasure | str = "mean",
        **architecture: object,
    ) -> None:
        super().__init__(observation_space, action_space, risk, **architecture)
        self.gamma = gamma

    def _set_risk(self, measure: measures.RiskMeasure) -> None:
        if type(measure) not in (measures.CVaR, measures.Mean):
            raise InputError(f"iqn-static acts on cvar:ALPHA or mean, not on {measure}")
        super()._set_risk(measures.Mean())
        self.objective = measure
        self.alpha = measure.alpha if isinstance(measure, measures.CVaR) else 1.0

    @property
    def threshold(self) -> float:
        """The return that is still needed in this episode, in units of the reward."""
        return float(self.memory[0, 0])

    def select_initial_threshold(self, alpha: Array | float) -> Array:
        """Return the best b for each `alpha`. At 1 it is the highest, so every return counts."""
        grid = to_numpy(self.network.grid)
        shortfalls = to_numpy(self.network.start_shortfall)
        alphas = np.asarray(alpha)
        best_indices = (grid - shortfalls / alphas[..., None]).argmax(-1)
        return np.asarray(grid[np.where(alphas == 1, -1, best_indices)], float)

    def advance_thresholds[Values: (Array, Tensor)](
        self, thresholds: Values, rewards: Values
    ) -> Values:
        """Return the thresholds that remain after a step with `rewards`."""
        next_thresholds: Values = (thresholds - rewards) / self.gamma
        return next_thresholds

    def initial_memory(self, count: int) -> Array:
        return np.full((count, 1), self.select_initial_threshold(self.alpha))

    def remember[Values: (Array, Tensor)](self, memory: Values, rewards: Values) -> Values:
        thresholds = self.advance_thresholds(memory, rewards[:, None])
        if self.gamma == 1:
            return thresholds
        # Discounting makes the threshold diverge, and all values beyond the grid are equivalent.
        grid = self.network.grid
        if isinstance(thresholds, np.ndarray):
            return np.asarray(thresholds.clip(*to_numpy(grid)[[0, -1]]))
        return thresholds.clip(grid[0], grid[-1])

    def compute_features(self, encoded: Tensor, memory: Tensor) -> Tensor:
        return self.network.condition_features(self.network.compute_features(encoded), memory[:, 0])

    def select_actions(
        self, shortfalls: Tensor, means: Tensor, thresholds: Tensor, masks: Tensor | None
    ) -> Tensor:
        """Select the allowed actions that minimize the expected shortfall.

        Args:
            shortfalls: U on the grid, of shape [B, A, J].
            means: The mean returns, which break ties, of shape [B, A].
            thresholds: The current thresholds, of shape [B].
            masks: True for each allowed action, of shape [B, A].

        Returns:
            Action indices, of shape [B].
        """
        thresholds = thresholds[:, None, None].expand(-1, shortfalls.shape[1], 1)
        action_shortfalls = self.network.interpolate_shortfalls(shortfalls, thresholds)[..., 0]
        scores = TIE_BREAK_WEIGHT * means - action_shortfalls
        return torch.argmax(apply_mask(scores, masks), 1)

    def greedy(self, encoded: Tensor, memory: Tensor, masks: Tensor | None) -> Tensor:
        features = self.network.compute_features(encoded)
        thresholds = memory[:, 0]
        means = self.score_actions(self.network.condition_features(features, thresholds))
        shortfalls = self.network.compute_shortfalls(features)
        masks = self.restrict_masks(encoded, masks)
        return self.select_actions(shortfalls, means, thresholds, masks)[:, None]

    def config(self) -> dict[str, object]:
        return {**super().config(), "risk": str(self.objective), "gamma": self.gamma}

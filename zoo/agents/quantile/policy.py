"""The policy that is greedy in a risk measure of its predicted quantiles."""

import copy
import math
from typing import ClassVar, Self

import numpy as np
import torch
from gymnasium import Space
from numpy.typing import ArrayLike
from torch import Tensor

from zoo import risk as measures
from zoo.agents.quantile.architecture import QuantileArchitecture
from zoo.agents.quantile.network import COSINE_COUNT, QuantileNetwork, map_chunks
from zoo.arrays import Array
from zoo.errors import InputError
from zoo.internals.learning import has_forward_hooks
from zoo.policy.base import QuantilePredictor, Risk, apply_mask, midpoints
from zoo.policy.neural import NeuralPolicy
from zoo.tensors import to_numpy


class QuantilePolicy(NeuralPolicy, QuantilePredictor):
    """Takes the action whose predicted return distribution scores highest under `risk`.

    Args:
        observation_space: The environment's observation space.
        action_space: A Discrete space.
        risk: A risk measure, or its string form, such as "cvar:0.1".
        architecture: The fields of `QuantileArchitecture`.
    """

    samples = False
    architecture_class = QuantileArchitecture
    network_class: ClassVar[type[QuantileNetwork]] = QuantileNetwork
    network: QuantileNetwork
    architecture: QuantileArchitecture

    def __init__(
        self,
        observation_space: Space[object],
        action_space: Space[object],
        risk: measures.RiskMeasure | str = "mean",
        **architecture: object,
    ) -> None:
        super().__init__(observation_space, action_space, **architecture)
        action_count = self.decode.get_action_count("a quantile agent")
        self.network = self.network_class(self.architecture, self.inputs, action_count)
        self._set_risk(measures.parse(risk))

    def _set_risk(self, measure: measures.RiskMeasure) -> None:
        """Act on `measure`. A distortion moves IQN's levels, or weights QR-DQN's quantiles."""
        level_count = self.architecture.levels
        self.risk = measure
        self.distortion = measures.as_distortion(measure)
        # Whether an action's score is the unweighted mean of its quantiles at `_levels`.
        self.scores_by_mean = bool(self.distortion) and (
            self.architecture.implicit or type(measure) is measures.Mean
        )
        self._levels = self.distort_levels(midpoints(level_count))
        angles = np.pi * np.outer(self._levels, range(COSINE_COUNT))
        self._cosines = np.cos(angles, dtype=np.float32)
        if self.distortion and not self.scores_by_mean:
            self._weights = np.diff(self.distortion.h(np.linspace(0, 1, level_count + 1)))

    def with_risk(self, risk: Risk) -> Self:
        if risk is None:
            return self
        policy = copy.copy(self)
        policy._set_risk(measures.parse(risk))
        return policy

    def distort_levels(self, levels: Array) -> Array:
        """Map uniform `levels` to the levels at which IQN's mean equals the distorted measure."""
        if self.distortion and self.architecture.implicit:
            return self.distortion.beta(levels)
        return levels

    def compute_features(self, encoded: Tensor, memory: Tensor) -> Tensor:
        """Return the features [B, H] from which the network predicts quantiles."""
        return self.network.compute_features(encoded)

    def score_actions(
        self, features: Tensor, levels: Tensor | None = None, network: QuantileNetwork | None = None
    ) -> Tensor:
        """Return the risk measure of each action's return, [B, A], from K distorted `levels`."""
        network = network or self.network
        levels = self.as_tensor(self._levels) if levels is None else levels
        if self.scores_by_mean:
            return network.compute_means(features, levels)
        quantiles: Tensor = network(features, levels)
        if self.distortion:
            weights: Tensor = self.as_tensor(self._weights)
            return (quantiles.sort(2).values * weights).sum(2)
        return torch.as_tensor(self.risk(quantiles))

    def check_exportable(self) -> None:
        if not self.distortion:
            raise InputError(f"ONNX takes the mean, CVaR and other distortions, not {self.risk}")

    def restrict_masks(self, encoded: Tensor, masks: Tensor | None) -> Tensor | None:
        """Remove from `masks` [B, A] the actions that the dataset rarely has in such a state."""
        behavior_network = self.network.behaviour
        support = self.architecture.support
        if not (behavior_network and support):
            return masks
        logits: Tensor = apply_mask(behavior_network(self.inputs(encoded)), masks)
        return logits.ge(logits.amax(1, keepdim=True) + math.log(support))

    def greedy(self, encoded: Tensor, memory: Tensor, masks: Tensor | None) -> Tensor:
        masks = self.restrict_masks(encoded, masks)
        features = self.compute_features(encoded, memory)
        scores: Tensor = apply_mask(self.score_actions(features), masks)
        return scores.argmax(1, keepdim=True)

    def choose(
        self,
        encoded: Array,
        rng: np.random.Generator | None,
        memory: Array,
        masks: Array | None = None,
    ) -> Array:
        """Return the greedy actions [B, 1]. With a linear head, this takes one pass in NumPy."""
        network = self.network
        layers = self.get_numpy_layers(network.trunk)
        is_linear = self.scores_by_mean and not (self.architecture.head or self.memory_size)
        if (
            network.behaviour
            or not (layers and is_linear)
            or has_forward_hooks(*network.children())
        ):
            with torch.no_grad():
                tensors = [self.as_tensor(array) for array in (encoded, memory, masks)]
                chunk_count = network.count_chunks(len(encoded))
                return to_numpy(map_chunks(self.greedy, chunk_count, *tensors))
        features = np.maximum(layers.forward_numpy(self.inputs.forward_numpy(encoded)), 0)  # type: ignore[operator]
        if network.implicit:
            phi = np.maximum(network.embedding.forward_numpy(self._cosines), 0)
            scores = network.head.forward_numpy(features * (phi.sum(0) / len(phi)))
        else:
            quantiles = network.head.forward_numpy(features)
            scores = quantiles.reshape(len(features), network.actions, -1).sum(2)
        return np.asarray(apply_mask(scores, masks).argmax(1, keepdims=True))

    @torch.no_grad()
    def predict_quantiles(
        self, encoded: Array, memory: Array, levels: ArrayLike | None = None
    ) -> Array:
        """Predict the quantiles of each action's return.

        Args:
            encoded: Encoded observations, of shape [B, ...].
            memory: The policy's memory, of shape [B, memory_size].
            levels: N increasing levels in [0, 1]. The default is the K midpoints.

        Returns:
            The quantiles in units of the reward, of shape [B, A, N].
        """
        fixed_levels = midpoints(self.architecture.levels)
        levels = fixed_levels if levels is None else np.atleast_1d(np.asarray(levels, float))
        if not ((levels >= 0).all() and (levels <= 1).all() and (np.diff(levels) >= 0).all()):
            raise InputError(f"levels must increase within [0, 1], but they are {levels}")
        features = self.compute_features(self.as_tensor(encoded), self.as_tensor(memory))
        quantiles = np.sort(to_numpy(self.network(features, self.as_tensor(levels))))
        if self.architecture.implicit:
            return quantiles
        return np.apply_along_axis(lambda row: np.interp(levels, fixed_levels, row), 2, quantiles)

    def config(self) -> dict[str, object]:
        return {"risk": str(self.risk), **super().config()}

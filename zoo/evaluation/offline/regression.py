"""Cross-fitted regression: linear least squares, and small networks for its residuals."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from zoo.arrays import Array
from zoo.evaluation.offline.steps import compute_column_scales

if TYPE_CHECKING:
    from torch import Tensor

FOLD_COUNT = 5
HIDDEN_SIZES = 48, 48
BATCH_SIZE = 256
LEARNING_RATE = 0.01
EPOCHS = 15
MIN_UPDATES = 300
MAX_UPDATES = 3000
NEGLIGIBLE_ERROR = 1e-4  # in standard deviations of the target


class Regression:
    """An ensemble with a member for each fold of the episodes, fitted to the other folds.

    Args:
        inputs: The regressors [N, X].
        targets: The values [N, Y] to predict.
        episodes: The index [N] of each row's episode, which determines its fold.
        rng: Initializes the networks and samples their batches.
        quick: Make only `MIN_UPDATES` updates, however many rows there are.

    Attributes:
        residuals: The errors [N, Y] of the member that was not fitted to the row, so that
            overfitting cannot shrink them.
    """

    def __init__(
        self,
        inputs: Array,
        targets: Array,
        episodes: Array,
        rng: np.random.Generator,
        quick: bool = False,
    ) -> None:
        self._input_mean = inputs.mean(0, dtype=float)
        self._input_scale = compute_column_scales(inputs)
        self._target_mean = targets.mean(0, dtype=float)
        features = self._standardize_inputs(inputs)
        self._coefficients = np.linalg.lstsq(features, targets - self._target_mean, rcond=1e-4)[0]
        self.residuals = targets - self._target_mean - features @ self._coefficients
        scale = self.residuals.std(0)
        scale[scale <= NEGLIGIBLE_ERROR * compute_column_scales(targets)] = 0
        self._residual_scale = scale
        self._layers: list[tuple[Array, Array]] = []
        folds = np.unique(episodes, return_inverse=True)[1] % FOLD_COUNT
        if scale.any() and folds.any():
            network_targets = self.residuals / np.where(scale, scale, np.inf)
            update_count = MIN_UPDATES
            if not quick:
                update_count = np.clip(EPOCHS * len(inputs) // BATCH_SIZE, MIN_UPDATES, MAX_UPDATES)
            self._layers = _fit_networks(features, network_targets, folds, update_count, rng)
            for fold in range(FOLD_COUNT):
                rows = folds == fold
                self.residuals[rows] = targets[rows] - self.predict_targets(inputs[rows], fold)

    def predict_targets(self, inputs: Array, member: int) -> Array:
        """Return the predictions [Q, Y] of the ensemble's `member` for `inputs` [Q, X]."""
        features = self._standardize_inputs(inputs)
        linear = self._target_mean + features @ self._coefficients
        if not self._layers:
            return np.asarray(linear)
        layers = [(weight[member], bias[member]) for weight, bias in self._layers]
        outputs = _apply_layers(layers, features, lambda values: np.maximum(values, 0))
        return np.asarray(linear + self._residual_scale * outputs)

    def _standardize_inputs(self, inputs: Array) -> Array:
        return np.asarray((inputs - self._input_mean) / self._input_scale, np.float32)


def _apply_layers[T: (Array, Tensor)](
    layers: Sequence[tuple[T, T]], values: T, relu: Callable[[T], T]
) -> T:
    """Run a multilayer perceptron on arrays or on tensors."""
    for index, (weight, bias) in enumerate(layers):
        values = (relu(values) if index else values) @ weight
        values += bias
    return values


def _fit_networks(
    inputs: Array, targets: Array, folds: Array, update_count: int, rng: np.random.Generator
) -> list[tuple[Array, Array]]:
    """Return each layer's weights [FOLD_COUNT, in, out] and biases [FOLD_COUNT, 1, out]."""
    import torch

    def create_parameter(*shape: int, fan_in: int) -> Tensor:
        values = rng.uniform(-1, 1, (FOLD_COUNT, *shape)) / fan_in**0.5
        return torch.tensor(values.astype(np.float32), requires_grad=True)

    layers = []
    for fan_in, fan_out in pairwise([inputs.shape[1], *HIDDEN_SIZES, targets.shape[1]]):
        weight = create_parameter(fan_in, fan_out, fan_in=fan_in)
        bias = create_parameter(1, fan_out, fan_in=fan_in)
        layers.append((weight, bias))
    optimizer = torch.optim.Adam([parameter for layer in layers for parameter in layer], fused=True)
    training_rows = [np.flatnonzero(folds != fold) for fold in range(FOLD_COUNT)]
    batches = np.stack([rng.choice(rows, (update_count, BATCH_SIZE)) for rows in training_rows], 1)
    targets = targets.astype(np.float32)
    with torch.enable_grad():
        for update, rows in enumerate(batches):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - update / update_count)
            predictions = _apply_layers(layers, torch.from_numpy(inputs[rows]), torch.relu)
            errors = (predictions - torch.from_numpy(targets[rows])).square().mean(1)
            # This is the Gaussian likelihood, so a noisy column does not dominate an exact one.
            loss = (errors + NEGLIGIBLE_ERROR).log().sum()
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
    return [(weight.detach().numpy(), bias.detach().numpy()) for weight, bias in layers]

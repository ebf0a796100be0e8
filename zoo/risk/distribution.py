"""A distribution of returns as validated atoms and masses, for both NumPy and torch."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from zoo.arrays import Array
from zoo.errors import InputError

# A NumPy array, a torch tensor, a list, a Series or a DataFrame. Results match the input's type.
Values = Any


def _get_array_library(values: Values) -> ModuleType:
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(values, torch.Tensor) else np


def _to_float64(values: Values) -> Array:
    if _get_array_library(values) is not np:
        values = values.detach().cpu().double()
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"returns and weights must be arrays of numbers: {error}") from None


def is_table(values: object) -> bool:
    """Return whether `values` is a DataFrame or a similar table, with samples in its rows."""
    return hasattr(values, "columns") and len(getattr(values, "shape", ())) == 2


def _is_pandas(values: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(values, pandas.Series | pandas.DataFrame)


def _align_weights(weights: Values, returns: Values) -> Values:
    """Order pandas `weights` by the labels of pandas `returns`."""
    for axis, (actual, expected) in enumerate(zip(weights.axes, returns.axes, strict=False)):
        if actual.equals(expected):
            continue
        if not (actual.is_unique and expected.is_unique and set(actual) == set(expected)):
            axis_name = ("index", "columns")[axis]
            raise InputError(
                f"weights and returns differ in the labels of their {axis_name}; give them the "
                "same labels, or pass weights.to_numpy() to match them by position"
            )
        weights = weights.reindex(expected, axis=axis)
    return weights


def check_alpha(alpha: float) -> None:
    """Raise an `InputError` unless the tail mass `alpha` is in (0, 1]."""
    if not 0 < alpha <= 1:
        raise InputError(f"alpha is the mass of the lower tail and must be in (0, 1], not {alpha}")


class ReturnDistribution:
    """A batch of discrete distributions of returns.

    A measure computes constant weights from `atoms` and `masses`, and applies them to `returns`.
    One implementation thus serves both libraries, and gradients flow to the returns.

    Attributes:
        library: The module of the input, `numpy` or `torch`.
        returns: The returns in that library, of shape [..., N].
        atoms: The same values as a float64 NumPy array.
        masses: Their probabilities, of the same shape, which sum to 1 along the last axis.
    """

    def __init__(self, returns: Values, weights: Values = None) -> None:
        self.library = _get_array_library(returns)
        self.atoms = _to_float64(returns)
        if _is_pandas(weights) and _is_pandas(returns):
            weights = _align_weights(weights, returns)
        self._labels = returns.columns if is_table(returns) and _is_pandas(returns) else None
        if is_table(returns):
            self.atoms = self.atoms.T
            weights = None if weights is None else _to_float64(weights).T
        self._check_atoms()
        self.masses = self._normalize_weights(
            np.ones(self.atoms.shape[-1]) if weights is None else weights
        )
        if self.library is np:
            self.returns: Values = self.atoms
        else:
            self.returns = returns if returns.is_floating_point() else returns.double()

    def _check_atoms(self) -> None:
        if self.atoms.ndim == 0 or self.atoms.shape[-1] == 0:
            raise InputError("returns are empty: a risk measure needs at least one")
        if not np.isfinite(self.atoms).all():
            location = ""
            if self._labels is not None:
                location = f" in column {self._labels[np.isfinite(self.atoms).all(1).argmin()]!r}"
            raise InputError(f"returns must be finite, but contain NaN or infinity{location}")

    def _normalize_weights(self, weights: Values) -> Array:
        masses = _to_float64(weights)
        if masses.shape not in (self.atoms.shape, self.atoms.shape[-1:]):
            raise InputError(
                f"weights of shape {masses.shape} do not match returns of shape {self.atoms.shape}"
            )
        total = masses.sum(-1, keepdims=True)
        if not (np.isfinite(total).all() and (masses >= 0).all() and (total > 0).all()):
            raise InputError("weights must be finite and non-negative, and not all zero")
        return np.broadcast_to(masses / total, self.atoms.shape)

    def convert_constant(self, values: Array) -> Values:
        """Convert `values` to the library, dtype and device of the returns."""
        return values if self.library is np else self.returns.new_tensor(np.array(values))

    def expectation(self, values: Values, masses: Array | None = None) -> Values:
        """Average `values` [..., N] with `masses`, which default to the distribution's own."""
        return (values * self.convert_constant(self.masses if masses is None else masses)).sum(-1)

    def variance(self) -> Values:
        """Compute the population variance, of shape [...]."""
        return self.expectation((self.returns - self.expectation(self.returns)[..., None]) ** 2)

    def add_labels(self, values: Values) -> Values:
        """Return a measure's `values` as a Series by column if the returns were a DataFrame."""
        if self._labels is None:
            return values
        return sys.modules["pandas"].Series(values, index=self._labels)

    def compute_excesses(self) -> Array:
        """Compute each atom's excess over the smallest atom with a positive mass, or 0 below it."""
        minimum = np.where(self.masses > 0, self.atoms, np.inf).min(-1, keepdims=True)
        return np.asarray(np.maximum(self.atoms - minimum, 0))

    def distort(self, h: Callable[[Array], Array]) -> Values:
        """Weight the sorted atoms by the differences of h(P), where P is their cumulative mass."""
        order = np.argsort(self.atoms, axis=-1, kind="stable")
        cumulative = np.take_along_axis(self.masses, order, -1).cumsum(-1)
        sorted_weights = np.diff(h(cumulative / cumulative[..., -1:]), prepend=0)
        weights = np.empty_like(self.atoms)
        np.put_along_axis(weights, order, sorted_weights, -1)
        return self.add_labels(self.expectation(self.returns, weights))

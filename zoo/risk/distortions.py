"""Distortion risk measures E q(beta(U)), as in Dabney et al. 2018.

q is the quantile function of the return, and U is uniform on [0, 1]. `beta` maps uniform levels to
the quantile levels that the measure averages. Its inverse `h` gives the weights of sorted atoms.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.risk.distribution import ReturnDistribution, Values
from zoo.risk.measures import RiskMeasure, TailMeasure

# Far above this value, CPW's powers underflow and Norm's spline takes seconds to build.
MAX_ETA = 100


def _invert_by_bisection(function: Callable[[Array], Array], targets: Array) -> Array:
    """Solve function(x) = targets, where `function` is an increasing bijection of [0, 1]."""
    points = np.full(np.shape(targets), 0.5)
    step_size = 0.5
    for _ in range(50):
        step_size /= 2
        points += np.where(function(points) < targets, step_size, -step_size)
    return np.where((targets <= 0) | (targets >= 1), targets, points)


class Distortion(RiskMeasure):
    """The base class of distortion risk measures.

    A subclass defines `beta`, `h` or both. A missing one is computed by inverting the other.
    """

    def __init_subclass__(cls) -> None:
        """Keep a subclass that overrides only `beta` or `h` from inheriting a stale inverse."""
        for name, inverse_name in ("beta", "h"), ("h", "beta"):
            if name in vars(cls) and inverse_name not in vars(cls):
                setattr(cls, inverse_name, vars(Distortion)[inverse_name])

    def beta(self, levels: Array) -> Array:
        """Map uniform levels to the quantile levels that the measure averages.

        Args:
            levels: Values in [0, 1], of any shape.

        Returns:
            Quantile levels in [0, 1] of the same shape, increasing in `levels`.
        """
        return _invert_by_bisection(self.h, levels)

    def h(self, mass: Array) -> Array:
        """Distort cumulative probabilities. This is the inverse of `beta`.

        Args:
            mass: Cumulative probabilities in [0, 1], counted from the worst return, of any shape.

        Returns:
            The total weight of the returns up to each probability, of the same shape. It increases
            from h(0) = 0 to h(1) = 1.
        """
        return _invert_by_bisection(self.beta, mass)

    def __call__(self, returns: Values, weights: Values = None) -> Values:
        """Compute the mean of the sorted returns, weighted by the differences of `h`.

        Args:
            returns: Returns of shape [..., N], or a DataFrame of shape [N, columns].
            weights: Masses of shape [N] or of the shape of `returns`. Equal by default.

        Returns:
            Values of shape [...] in the units of the returns, or a Series for a DataFrame.
        """
        return ReturnDistribution(returns, weights).distort(self.h)


def as_distortion(measure: RiskMeasure) -> Distortion | None:
    """Narrow a measure to a distortion that `beta` and `h` fully describe.

    Args:
        measure: Any risk measure.

    Returns:
        `measure` itself, or None if it is not a `Distortion` or if it overrides `__call__`.
    """
    if isinstance(measure, Distortion) and type(measure).__call__ is Distortion.__call__:
        return measure
    return None


@dataclass(frozen=True)
class Mean(Distortion):
    """The expected return E Z, which is risk-neutral. Its spelling is `mean`."""

    name = "mean"

    def beta(self, levels: Array) -> Array:
        return levels

    def h(self, mass: Array) -> Array:
        return mass


class CVaR(TailMeasure, Distortion):
    """Conditional value at risk: the mean of the worst `alpha` of the probability mass.

    The atom on the boundary counts in part. The measure is coherent. Its spelling is `cvar:ALPHA`.

    Args:
        alpha: The probability mass of the lower tail, in (0, 1]. A value of 1 gives the mean.
    """

    name = "cvar"

    def beta(self, levels: Array) -> Array:
        return self.alpha * levels

    def h(self, mass: Array) -> Array:
        return np.minimum(mass / self.alpha, 1)

    def weakened(self, strength: float) -> RiskMeasure:
        """Interpolate the tail mass geometrically, from 1 at a `strength` of 0 to `alpha` at 1."""
        return CVaR(self.alpha**strength) if type(self) is CVaR else super().weakened(strength)


def cvar(returns: Values, alpha: float, weights: Values = None) -> Values:
    """Compute the conditional value at risk: the mean of the worst `alpha` of the mass.

    The atom on the boundary counts in part, so `cvar(range(1, 11), 0.25)` is 1.8.

    Args:
        returns: Returns of shape [..., N], or a DataFrame of shape [N, columns].
        alpha: The probability mass of the lower tail, in (0, 1].
        weights: Masses of shape [N] or of the shape of `returns`. Equal by default.

    Returns:
        Values of shape [...] in the units of the returns, or a Series for a DataFrame.
    """
    return CVaR(alpha)(returns, weights)


@dataclass(frozen=True)
class Wang(Distortion):
    """Wang's transform, beta(u) = Phi(Phi^-1(u) + eta). Its spelling is `wang:ETA`.

    Args:
        eta: The shift of the levels, in standard deviations of a normal distribution. A negative
            value is risk-averse, and a positive one is risk-seeking.
    """

    name = "wang"
    eta: float

    def beta(self, levels: Array) -> Array:
        from scipy.special import ndtr, ndtri

        return np.asarray(ndtr(ndtri(levels) + self.eta))

    def h(self, mass: Array) -> Array:
        return Wang(-self.eta).beta(mass)


@dataclass(frozen=True)
class Pow(Distortion):
    """The power distortion. Its spelling is `pow:ETA`.

    beta(u) is u^(1 / (1 + eta)) for eta >= 0, and 1 - (1 - u)^(1 / (1 - eta)) otherwise.

    Args:
        eta: A negative value is risk-averse, a positive one is risk-seeking, and 0 gives the mean.
    """

    name = "pow"
    eta: float

    def _apply_power(self, values: Array, exponent: float) -> Array:
        return values**exponent if self.eta >= 0 else 1 - (1 - values) ** exponent

    def beta(self, levels: Array) -> Array:
        return self._apply_power(levels, 1 / (1 + abs(self.eta)))

    def h(self, mass: Array) -> Array:
        return self._apply_power(mass, 1 + abs(self.eta))


@dataclass(frozen=True)
class CPW(Distortion):
    """Cumulative probability weighting (Tversky and Kahneman 1992). Its spelling is `cpw:ETA`.

    beta(u) is u^eta / (u^eta + (1 - u)^eta)^(1 / eta), which is neither risk-averse nor
    risk-seeking throughout.

    Args:
        eta: The exponent, from 0.28 to 100. A value of 1 gives the mean.
    """

    name = "cpw"
    eta: float = 0.71

    def __post_init__(self) -> None:
        if not self.eta >= 0.28:
            raise InputError(f"cpw is increasing only for eta of 0.28 or more, not {self.eta}")
        if self.eta > MAX_ETA:
            raise InputError(f"cpw takes an eta of at most {MAX_ETA}, not {self.eta}")

    def beta(self, levels: Array) -> Array:
        powers = levels**self.eta
        return np.asarray(powers / (powers + (1 - levels) ** self.eta) ** (1 / self.eta))


@dataclass(frozen=True)
class Norm(Distortion):
    """The distortion whose level is the mean of uniform draws, which downweights both tails.

    Its spelling is `norm:ETA`.

    Args:
        eta: The number of draws, an integer from 1 to 100. A value of 1 gives the mean.
    """

    name = "norm"
    eta: float = 3

    def __post_init__(self) -> None:
        if self.eta < 1 or self.eta % 1:
            raise InputError(f"norm takes a positive integer eta, not {self.eta}")
        if self.eta > MAX_ETA:
            raise InputError(f"norm takes an eta of at most {MAX_ETA}, not {self.eta}")

    def h(self, mass: Array) -> Array:
        from scipy.interpolate import BSpline

        # The density of a sum of uniform draws is the cardinal B-spline.
        density = BSpline.basis_element(np.arange(self.eta + 1))
        return np.asarray(density.antiderivative()(mass * self.eta))

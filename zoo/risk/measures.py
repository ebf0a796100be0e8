"""Risk measures as objects, which agents, policies and metrics hold."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import astuple, dataclass, is_dataclass
from typing import ClassVar

from zoo.errors import InputError
from zoo.plugins import get_import_path
from zoo.risk import functional
from zoo.risk.distribution import Values, check_alpha


class RiskMeasure(ABC):
    """The base class of risk measures, which map a distribution of returns to one value.

    Larger is better. A subclass defines `__call__`, and must accept torch tensors if it is used as
    an agent's objective. It is stored by its class and its constructor's arguments, provided that
    it keeps them as attributes of the same names.

    Attributes:
        name: The prefix of a built-in measure's spelling, such as `cvar` in `cvar:0.1`.
    """

    name: ClassVar[str] = ""

    @abstractmethod
    def __call__(self, returns: Values, weights: Values = None) -> Values:
        """Compute the measure.

        Args:
            returns: Returns of shape [..., N], or a DataFrame of shape [N, columns].
            weights: Masses of shape [N] or of the shape of `returns`. Equal by default.

        Returns:
            Values of shape [...] in the units of the returns, or a Series for a DataFrame. A
            tensor gives a tensor that is differentiable with respect to `returns`.
        """

    def weakened(self, strength: float) -> RiskMeasure:
        """Interpolate between the mean and this measure, for the warm-up of an agent's objective.

        The default is a linear `Blend`. A subclass may override it.

        Args:
            strength: The position in [0, 1]: 0 gives the mean, and 1 gives this measure.

        Returns:
            The intermediate measure.
        """
        return Blend(strength, self)

    def __str__(self) -> str:
        """Return the spelling that `zoo.risk.parse` reads."""
        if not (type(self).__module__.startswith(f"{__package__}.") and is_dataclass(self)):
            return get_import_path(self)
        return ":".join([self.name, *(f"{value:.12g}" for value in astuple(self))])


@dataclass(frozen=True)
class TailMeasure(RiskMeasure):
    """The base class of measures of the lower tail.

    Args:
        alpha: The probability mass of the tail, in (0, 1].
    """

    alpha: float

    def __post_init__(self) -> None:
        check_alpha(self.alpha)


class VaR(TailMeasure):
    """Value at risk: the lower alpha-quantile of the return. Its spelling is `var:ALPHA`.

    The measure is not coherent. See `zoo.risk.value_at_risk`.

    Args:
        alpha: The probability mass of the lower tail, in (0, 1].
    """

    name = "var"

    def __call__(self, returns: Values, weights: Values = None) -> Values:
        return functional.value_at_risk(returns, self.alpha, weights)


class EVaR(TailMeasure):
    """Entropic value at risk, a coherent lower bound of CVaR. Its spelling is `evar:ALPHA`.

    See `zoo.risk.evar` for the definition.

    Args:
        alpha: The tail mass, in (0, 1]. A value of 1 gives the mean.
    """

    name = "evar"

    def __call__(self, returns: Values, weights: Values = None) -> Values:
        return functional.evar(returns, self.alpha, weights)


@dataclass(frozen=True)
class Entropic(RiskMeasure):
    """The entropic measure -log E exp(-beta Z) / beta. Its spelling is `entropic:BETA`.

    For a positive `beta`, the measure is concave but not coherent.

    Args:
        beta: The risk aversion, per unit of return. 0 gives the mean, and a negative value is
            risk-seeking.
    """

    name = "entropic"
    beta: float

    def __call__(self, returns: Values, weights: Values = None) -> Values:
        return functional.entropic(returns, self.beta, weights)


@dataclass(frozen=True)
class MeanVariance(RiskMeasure):
    """The measure E Z - beta Var Z. Its spelling is `mean-variance:BETA`.

    The measure is not coherent, and it uses the population variance even for samples.

    Args:
        beta: The weight of the variance, per unit of return. A positive value is risk-averse.
    """

    name = "mean-variance"
    beta: float

    def __call__(self, returns: Values, weights: Values = None) -> Values:
        return functional.mean_variance(returns, self.beta, weights)


@dataclass(frozen=True)
class ExpectedUtility(RiskMeasure):
    """The expected utility E u(Z), in the units of u. Its spelling is `utility:my_module:u`.

    Args:
        utility: The elementwise function u. It is called once, on the whole array or tensor.
    """

    name = "utility"
    utility: Callable[[Values], Values]

    def __call__(self, returns: Values, weights: Values = None) -> Values:
        return functional.expected_utility(returns, self.utility, weights)

    def __str__(self) -> str:
        if type(self) is not ExpectedUtility:
            return get_import_path(self)
        return f"{self.name}:{get_import_path(self.utility)}"


@dataclass(frozen=True)
class Blend(RiskMeasure):
    """A convex combination of a measure and the mean. Its spelling is `blend:WEIGHT:MEASURE`.

    Args:
        weight: The weight of `measure`, in [0, 1]. The mean has the weight 1 - `weight`.
        measure: Any risk measure. The blend is coherent if this measure is.
    """

    name = "blend"
    weight: float
    measure: RiskMeasure

    def __post_init__(self) -> None:
        if not 0 <= self.weight <= 1:
            raise InputError(f"the weight of a blend must be in [0, 1], not {self.weight}")

    def __call__(self, returns: Values, weights: Values = None) -> Values:
        mean = functional.mean(returns, weights)
        return self.weight * self.measure(returns, weights) + (1 - self.weight) * mean

    def weakened(self, strength: float) -> RiskMeasure:
        return Blend(self.weight, self.measure.weakened(strength))

    def __str__(self) -> str:
        return f"{self.name}:{self.weight:.12g}:{self.measure}"

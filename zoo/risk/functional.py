"""Moments and the risk measures that are not distortions, as pure functions."""

from collections.abc import Callable

import numpy as np

from zoo.errors import InputError
from zoo.risk.distribution import ReturnDistribution, Values, check_alpha


def mean(returns: Values, weights: Values = None) -> Values:
    """Compute the expected return E Z.

    Args:
        returns: Returns of shape [..., N], or a DataFrame of shape [N, columns].
        weights: Masses of shape [N] or of the shape of `returns`. Equal by default.

    Returns:
        Values of shape [...] in the units of the returns, or a Series for a DataFrame.
    """
    distribution = ReturnDistribution(returns, weights)
    return distribution.add_labels(distribution.expectation(distribution.returns))


def variance(returns: Values, weights: Values = None) -> Values:
    """Compute the unbiased variance of samples, or the exact variance of weighted atoms.

    Args:
        returns: Returns of shape [..., N], or a DataFrame of shape [N, columns].
        weights: Masses of shape [N] or of the shape of `returns`. Without them, the returns are
            samples, the divisor is N - 1, and N must be at least 2.

    Returns:
        Values of shape [...] in the squared units of the returns, or a Series for a DataFrame.
    """
    distribution = ReturnDistribution(returns, weights)
    if weights is not None:
        return distribution.add_labels(distribution.variance())
    sample_count = distribution.atoms.shape[-1]
    if sample_count < 2:
        raise InputError("the sample variance needs at least two returns")
    return distribution.add_labels(distribution.variance() * sample_count / (sample_count - 1))


def mean_variance(returns: Values, beta: float, weights: Values = None) -> Values:
    """Compute E Z - beta Var Z, with the population variance even for samples.

    Args:
        returns: Returns of shape [..., N], or a DataFrame of shape [N, columns].
        beta: The weight of the variance, per unit of return. A positive value is risk-averse.
        weights: Masses of shape [N] or of the shape of `returns`. Equal by default.

    Returns:
        Values of shape [...] in the units of the returns, or a Series for a DataFrame.
    """
    distribution = ReturnDistribution(returns, weights)
    expected_return = distribution.expectation(distribution.returns)
    return distribution.add_labels(expected_return - beta * distribution.variance())


def value_at_risk(returns: Values, alpha: float, weights: Values = None) -> Values:
    """Compute the lower alpha-quantile: the smallest return z with P(Z <= z) >= alpha.

    Args:
        returns: Returns of shape [..., N], or a DataFrame of shape [N, columns].
        alpha: The probability mass of the lower tail, in (0, 1].
        weights: Masses of shape [N] or of the shape of `returns`. Equal by default.

    Returns:
        Values of shape [...] in the units of the returns, or a Series for a DataFrame.
    """
    check_alpha(alpha)
    threshold = alpha * (1 - 1e-10)  # tolerates rounding in masses that sum to alpha
    return ReturnDistribution(returns, weights).distort(
        lambda mass: (mass >= threshold).astype(float)
    )


def entropic(returns: Values, beta: float, weights: Values = None) -> Values:
    """Compute -log E exp(-beta Z) / beta, the certainty equivalent of exponential utility.

    Args:
        returns: Returns of shape [..., N], or a DataFrame of shape [N, columns].
        beta: The risk aversion, per unit of return. 0 gives the mean, and a negative value is
            risk-seeking.
        weights: Masses of shape [N] or of the shape of `returns`. Equal by default.

    Returns:
        Values of shape [...] in the units of the returns, or a Series for a DataFrame.
    """
    if beta == 0:
        return mean(returns, weights)
    distribution = ReturnDistribution(returns, weights)
    library = distribution.library
    has_mass = distribution.masses > 0
    exponents = np.where(has_mass, -beta * distribution.atoms, -np.inf)
    max_exponent = distribution.convert_constant(exponents.max(-1, keepdims=True))
    shifted_exponents = -beta * distribution.returns - max_exponent
    shifted_exponents = shifted_exponents * distribution.convert_constant(has_mass)
    if abs(beta) < 1e-6 and abs(beta) * np.ptp(distribution.atoms) < 1:  # exp would round to 1
        log_mean = library.log1p(distribution.expectation(library.expm1(shifted_exponents)))
    else:
        log_mean = library.log(distribution.expectation(library.exp(shifted_exponents)))
    return distribution.add_labels(-(log_mean + max_exponent[..., 0]) / beta)


def evar(returns: Values, alpha: float, weights: Values = None) -> Values:
    """Compute the entropic value at risk: the supremum over b > 0 of entropic(b) + log(alpha) / b.

    At the optimum, it is the mean of the distribution tilted by exp(-b Z) whose KL divergence from
    the original one is -log(alpha). The tilted masses are also its gradient.

    Args:
        returns: Returns of shape [..., N], or a DataFrame of shape [N, columns].
        alpha: The tail mass, in (0, 1]. The result is at most the CVaR at the same `alpha`.
        weights: Masses of shape [N] or of the shape of `returns`. Equal by default.

    Returns:
        Values of shape [...] in the units of the returns, or a Series for a DataFrame.
    """
    check_alpha(alpha)
    if alpha == 1:
        return mean(returns, weights)
    distribution = ReturnDistribution(returns, weights)
    excesses = distribution.compute_excesses()
    mean_excess = (excesses * distribution.masses).sum(-1, keepdims=True)
    excesses /= np.maximum(mean_excess, np.finfo(float).eps)
    # The divergence increases with b, so bisection on log(b) finds the optimum.
    log_b = np.zeros((*excesses.shape[:-1], 1))
    step_size = 32.0
    for _ in range(48):
        exponents = -np.exp(log_b) * excesses
        tilted_masses = distribution.masses * np.exp(exponents)
        total = tilted_masses.sum(-1, keepdims=True)
        tilted_masses /= total
        divergence = (tilted_masses * exponents).sum(-1, keepdims=True) - np.log(total)
        step_size /= 2
        log_b += np.where(divergence < -np.log(alpha), step_size, -step_size)
    return distribution.add_labels(distribution.expectation(distribution.returns, tilted_masses))


def expected_utility(
    returns: Values, utility: Callable[[Values], Values], weights: Values = None
) -> Values:
    """Compute the expected utility E u(Z).

    Args:
        returns: Returns of shape [..., N], or a DataFrame of shape [N, columns].
        utility: The elementwise function u. It is called once, on the whole array or tensor.
        weights: Masses of shape [N] or of the shape of `returns`. Equal by default.

    Returns:
        Values of shape [...] in the units of `utility`, or a Series for a DataFrame.
    """
    distribution = ReturnDistribution(returns, weights)
    return distribution.add_labels(distribution.expectation(utility(distribution.returns)))

"""Risk measures of a distribution of returns.

A measure gives a value in the units of the returns, and larger is better. The exception is
`expected_utility`, whose value is in the units of its utility function.

Every function and measure takes the same two inputs:

- `returns`: a list, a NumPy array or a torch tensor of shape [..., N], whose last axis is reduced.
  A DataFrame of shape [N, columns] is reduced over its rows and gives a Series.
- `weights`: optional non-negative masses of shape [N] or of the shape of `returns`. They are
  normalized to sum to 1. Without them, the returns are equally likely samples.

A tensor gives a tensor on the same device. Gradients flow to the returns, not to the weights.
The torchmetrics wrappers are in `zoo.risk.metrics`, and the quantile losses in `zoo.risk.losses`.
"""

from zoo.risk.distortions import CPW, CVaR, Distortion, Mean, Norm, Pow, Wang, as_distortion, cvar
from zoo.risk.functional import (
    entropic,
    evar,
    expected_utility,
    mean,
    mean_variance,
    value_at_risk,
    variance,
)
from zoo.risk.measures import Blend, Entropic, EVaR, ExpectedUtility, MeanVariance, RiskMeasure, VaR
from zoo.risk.parsing import parse

__all__ = [
    "CPW",
    "Blend",
    "CVaR",
    "Distortion",
    "EVaR",
    "Entropic",
    "ExpectedUtility",
    "Mean",
    "MeanVariance",
    "Norm",
    "Pow",
    "RiskMeasure",
    "VaR",
    "Wang",
    "as_distortion",
    "cvar",
    "entropic",
    "evar",
    "expected_utility",
    "mean",
    "mean_variance",
    "parse",
    "value_at_risk",
    "variance",
]

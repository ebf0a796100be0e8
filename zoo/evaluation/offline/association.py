"""Tests of conditional independence between outcomes and covariates of the rows of a dataset."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from zoo.arrays import Array
from zoo.evaluation.offline.steps import compute_column_scales

# The probability that the checks for censoring, drift and confounding reject a sound dataset.
# Each check has a third of it, which Bonferroni's correction divides among its tests.
FALSE_ALARM_RATE = 0.01
CHECK_LEVEL = FALSE_ALARM_RATE / 3
ROUNDING_TOLERANCE = 1e-5  # on a covariance of standardized columns


class Strata:
    """A partition of N rows into groups whose outcomes have the same distribution."""

    def __init__(self, keys: Array) -> None:
        _, self.labels, self.sizes = np.unique(keys, return_inverse=True, return_counts=True)
        row_count = len(keys)
        self._indicator = sparse.csr_array(
            (np.ones(row_count), (self.labels, np.arange(row_count)))
        )

    def sum_rows(self, values: Array) -> Array:
        """Sum `values` [N, C] within each of the S strata. Returns an array of shape [S, C]."""
        return np.asarray(self._indicator @ values)

    def center_rows(self, values: Array) -> Array:
        """Subtract from `values` [N, C] the mean of each row's stratum."""
        return np.asarray(values - (self.sum_rows(values) / self.sizes[:, None])[self.labels])


class Association(NamedTuple):
    """Weighted covariances [Y, Z] of Y outcomes with Z covariates, and their standard errors."""

    covariances: Array
    standard_errors: Array

    def compute_scores(self, tolerance: Array | float = 0.0) -> Array:
        """Return the z-scores [Y, Z] of the absolute covariances, less `tolerance`."""
        excess = np.maximum(np.abs(self.covariances) - tolerance - ROUNDING_TOLERANCE, 0)
        return np.asarray(excess / np.where(self.standard_errors, self.standard_errors, np.inf))


def measure_association(
    outcomes: Array, covariates: Array, weights: Array, episodes: Array, strata: Strata
) -> Association:
    """Measure the covariances of residuals, in time that is linear in the number of rows.

    The variance of a covariance is a third of its observed variation over the episodes plus two
    thirds of its variance under permutations within strata. The second keeps a few rare events
    from looking significant, and the first does so for outliers.

    Args:
        outcomes: Residuals [N, Y], centered within `strata`.
        covariates: Residuals [N, Z], centered within `strata`.
        weights: The weight [N] of each row.
        episodes: The index [N] of each row's episode. Episodes are independent.
        strata: The groups within which outcomes are exchangeable under the null hypothesis.

    Returns:
        The covariances and their standard errors.
    """
    weights = (weights / weights.sum())[:, None]
    weighted = weights * covariates
    by_episode = Strata(episodes)
    degrees_of_freedom = np.maximum(strata.sizes - 1, 1)
    squares = outcomes**2
    outcome_variances = strata.sum_rows(squares) / degrees_of_freedom[:, None]
    permutation_variances = outcome_variances.T @ strata.sum_rows(weighted**2)
    # Outcomes that are correlated within an episode count as fewer observations.
    row_variation = (weights.T**2 @ squares)[0]
    episode_variation = (by_episode.sum_rows(weights * outcomes) ** 2).sum(0)
    design_effects = np.maximum(episode_variation / np.where(row_variation, row_variation, 1), 1)
    bessel_factors = np.sqrt(strata.sizes / degrees_of_freedom)[strata.labels, None]
    observed_variations = np.column_stack(
        [
            (by_episode.sum_rows(outcomes * column[:, None]) ** 2).sum(0)
            for column in (weighted * bessel_factors).T
        ]
    )
    variances = (observed_variations + 2 * design_effects[:, None] * permutation_variances) / 3
    return Association(outcomes.T @ weighted, np.sqrt(variances))


def compute_threshold(level: float, test_count: int) -> float:
    """Return the z-score at which `test_count` two-sided tests have a joint size of `level`."""
    return float(-special.ndtri(level / (2 * max(test_count, 1))))


def standardize(values: Array) -> Array:
    """Scale each column of `values` [N, C] to a mean of 0 and a standard deviation of 1, or 0."""
    return np.asarray((values - values.mean(0, dtype=float)) / compute_column_scales(values))


def rank_in_time(chronology: Array) -> Array:
    """Renumber the ranks [E] of a subset of a dataset's episodes from 0, for the earliest."""
    return np.asarray(chronology.argsort(kind="stable").argsort())

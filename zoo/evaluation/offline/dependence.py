"""The checks for drift and confounding.

Given the state and the action, the outcome of a step in a sound dataset depends neither on the time
of its episode nor on the logging policy's probabilities, however that policy changed or used
history.
"""

from functools import cached_property

import numpy as np
from scipy import linalg

from zoo.arrays import Array
from zoo.datasets.arrays import count_previous
from zoo.evaluation.offline.association import (
    CHECK_LEVEL,
    Association,
    Strata,
    compute_threshold,
    measure_association,
    rank_in_time,
    standardize,
)
from zoo.evaluation.offline.censoring import mark_censored
from zoo.evaluation.offline.inputs import get_step_budget
from zoo.evaluation.offline.regression import Regression
from zoo.evaluation.offline.steps import RowIndex, TransitionTable
from zoo.stats.intervals import MIN_EPISODES

LATEST_FRACTIONS = 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64
EARLIEST_FRACTIONS = 1 / 4, 1 / 16
MAX_UNMATCHED_FRACTION = 0.1  # of the rows, which are ignored rather than fitted by a regression
MAX_REFITTED_OUTCOMES = 8
MAX_TRANSITION_ROWS = 100_000  # whose next states are tested; fewer for wide observations
# The error of a regression leaves a covariance that is no evidence. Of the covariance that a fit
# to n rows of d inputs removes, it may leave this factor times n^(-2 / (2 + d)), which is the
# minimax rate for a Lipschitz function.
MISFIT_RATE_FACTOR = 4
# A network may instead leave this fraction of what it removes beyond the linear fit.
NETWORK_MISFIT_FRACTION = 0.5
MISFIT_CORRELATION = 0.02  # a correlation of this size is tolerated in addition

DRIFT_REASON = (
    "The log drifts: for the same observation and action, the {outcome} {change}. Estimate from "
    "the episodes since the last change. If the log has no time column and is not in time order, "
    "add one."
)
CONFOUNDING_REASON = (
    "The log is confounded: for the same observation and action, the {outcome} depends on the "
    "logged probability, so the logging policy acted on something that affects the outcome and "
    "that the observations lack. Add columns for it."
)


def find_dependence(table: TransitionTable, weights: Array, rng: np.random.Generator) -> str | None:
    """Test whether outcomes depend on the time or on the logged probabilities.

    Args:
        table: The N rows of the dataset.
        weights: How much the estimate relies on each row [N]. Rows of weight 0 are not tested.
        rng: Initializes the networks, which are fitted only to confirm a dependence.

    Returns:
        The reason to give no estimate, or None.
    """
    sample = _ResidualSample(table, weights, rng)
    if reason := _test_outcomes(sample, *sample.get_payoffs()):
        return reason
    # Episodes are in random order, so the first rows are a random sample of them.
    max_rows = get_step_budget(MAX_TRANSITION_ROWS, table.dataset)
    if len(sample.rows) > max_rows:
        sample = _ResidualSample(
            table, weights * (np.arange(len(weights)) < sample.rows[max_rows]), rng
        )
    return _test_outcomes(sample, *sample.get_transitions())


def _test_outcomes(sample: _ResidualSample, names: list[str], outcomes: Array) -> str | None:
    """Return the reason to give no estimate if a column of `outcomes` is dependent, or None."""
    scores = sample.score_outcomes(outcomes, CHECK_LEVEL / 2)
    # Drift comes first: with a logging policy that changed, it also looks like confounding.
    drift_scores, confounding_scores = np.hsplit(scores, [len(sample.change_phrases)])
    if drift_scores.any():
        outcome, change = np.unravel_index(drift_scores.argmax(), drift_scores.shape)
        return DRIFT_REASON.format(outcome=names[outcome], change=sample.change_phrases[change])
    if confounding_scores.any():
        return CONFOUNDING_REASON.format(outcome=names[confounding_scores.max(1).argmax()])
    return None


def build_time_covariates(chronology: Array) -> tuple[list[str], Array]:
    """Build a linear trend, and indicators of the latest and of the earliest episodes.

    Args:
        chronology: The rank in time [E] of each episode.

    Returns:
        A phrase for a change in each of the Z covariates, and their values [E, Z].
    """
    times = (rank_in_time(chronology) + 0.5) / len(chronology)
    windows = {f"latest {fraction:.0%}": times > 1 - fraction for fraction in LATEST_FRACTIONS}
    windows |= {f"earliest {fraction:.0%}": times < fraction for fraction in EARLIEST_FRACTIONS}
    covariates = {"has a trend over time": times} | {
        f"differs between the {name} of the episodes and the others": window
        for name, window in windows.items()
        if window.sum() >= MIN_EPISODES
    }
    return list(covariates), np.column_stack(list(covariates.values()))


class _ResidualSample:
    """The rows under test, with the residuals of their covariates given the state and the action.

    Rows with equal states and actions are compared exactly. The others are adjusted by a linear
    regression, and by a network if a dependence remains.
    """

    def __init__(self, table: TransitionTable, weights: Array, rng: np.random.Generator) -> None:
        self.table = table
        self.rng = rng
        is_censored = table.is_last & mark_censored(table.dataset)[table.episodes]
        self.rows = rows = np.flatnonzero((weights > 0) & ~is_censored)
        self.weights = weights[rows]
        self.episodes = table.episodes[rows]
        is_final = table.step_indices[rows] == table.horizon - 1
        self.inputs = np.column_stack([table.states[rows], table.actions[rows], is_final])
        cells = RowIndex(self.inputs).labels
        # A stratum has one row of an episode at most, whose outcome may set later probabilities.
        keys = count_previous(cells * table.dataset.episodes + self.episodes) * len(rows) + cells
        exact_strata = Strata(keys)
        self.is_unmatched = exact_strata.sizes[exact_strata.labels] == 1
        if table.has_discrete_states or self.is_unmatched.mean() <= MAX_UNMATCHED_FRACTION:
            self.is_unmatched[:] = False
        actions = table.action_index.labels[rows] if table.has_discrete_actions else 0
        self.strata = Strata(np.where(self.is_unmatched, -1 - is_final - 2 * actions, keys))
        self.basis = np.zeros((0, 0))
        if self.is_unmatched.any():
            centered = self.strata.center_rows(standardize(self.inputs))
            self.basis = linalg.orth(centered[self.is_unmatched], rcond=1e-4)
        self.change_phrases, time_covariates = build_time_covariates(table.dataset.chronology)
        columns = [time_covariates[self.episodes]]
        if table.dataset.probabilities is not None:
            columns.append(np.log(table.dataset.probabilities[rows]))
        self.covariates = standardize(np.column_stack(columns))

    def get_payoffs(self) -> tuple[list[str], Array]:
        """Return the names and the columns [N, Y] that describe the reward and the cost."""
        payoffs = self.table.payoffs[self.rows]
        names, columns = self._add_spreads(["reward", "cost"][: payoffs.shape[1]], payoffs)
        # The rank has power under heavy tails.
        ranks = np.sort(payoffs[:, 0]).searchsorted(payoffs[:, 0])
        extra_names = ["reward", "failure rate"][: payoffs.shape[1]]
        extra_columns = standardize(np.column_stack([ranks, payoffs[:, 1:] > 0]))
        return names + extra_names, np.column_stack([columns, extra_columns])

    def get_transitions(self) -> tuple[list[str], Array]:
        """Return the names and the columns [N, Y] that describe the next state and the end."""
        states = self.table.states
        is_last = self.table.is_last[self.rows]
        changes = states[self.rows + ~is_last] - states[self.rows]
        names = [f"next observation's entry {index}" for index in range(states.shape[1])]
        names, columns = self._add_spreads(names, changes)
        return [*names, "termination rate"], np.column_stack([columns, standardize(1.0 * is_last)])

    def score_outcomes(self, outcomes: Array, level: float) -> Array:
        """Return z-scores [Y, Z], which are 0 unless significant at `level` for each check."""
        residuals = self._subtract_linear_fit(outcomes)
        tested = np.flatnonzero(residuals.std(0) > 1e-6)
        association = self._measure_association(residuals[:, tested], self._linear_covariates)
        covariate_counts = (
            len(self.change_phrases),
            self._linear_covariates.shape[1] - len(self.change_phrases),
        )
        thresholds = np.repeat(
            [compute_threshold(level, len(tested) * count) for count in covariate_counts],
            covariate_counts,
        )
        unadjusted = self._measure_unadjusted(outcomes)[tested]
        row_count, rank = self.basis.shape
        misfit_rate = MISFIT_RATE_FACTOR * max(row_count, 1) ** (-2 / (2 + rank))
        scores = np.zeros((outcomes.shape[1], len(thresholds)))
        scores[tested] = association.compute_scores(
            misfit_rate * np.abs(unadjusted - association.covariances)
        )
        scores[scores < thresholds] = 0
        if not (scores.any() and self.is_unmatched.any()):
            return scores

        maxima = scores[tested].max(1)
        candidates = np.argsort(-maxima)[: min(np.count_nonzero(maxima), MAX_REFITTED_OUTCOMES)]
        residuals = self._subtract_network_fit(outcomes[:, tested[candidates]])
        covariates = self._network_covariates
        refitted = self._measure_association(residuals, covariates)
        tolerance = np.maximum(
            misfit_rate * np.abs(unadjusted[candidates] - refitted.covariances),
            NETWORK_MISFIT_FRACTION
            * np.abs(association.covariances[candidates] - refitted.covariances),
        )
        tolerance += MISFIT_CORRELATION * np.outer(
            self._measure_scale(residuals), self._measure_scale(covariates)
        )
        confirmed = np.zeros_like(scores)
        confirmed[tested[candidates]] = refitted.compute_scores(tolerance)
        return np.where((scores > 0) & (confirmed > thresholds), confirmed, 0)

    @cached_property
    def _linear_covariates(self) -> Array:
        return self._add_history(self._subtract_linear_fit(self.covariates))

    @cached_property
    def _network_covariates(self) -> Array:
        return self._add_history(self._subtract_network_fit(self.covariates))

    def _add_spreads(self, names: list[str], values: Array) -> tuple[list[str], Array]:
        """Append each column's distance from its median and from its linear prediction."""
        values = standardize(values)
        spreads = np.abs(values - np.median(values, 0)), np.abs(self._subtract_linear_fit(values))
        return names * 3, np.column_stack([values, *spreads])

    def _add_history(self, residuals: Array) -> Array:
        """Append the sum over earlier steps of the probability's residual, for delayed effects."""
        if self.table.dataset.probabilities is None:
            return residuals
        terms = residuals[:, -1] * self.weights / self.weights.mean()
        totals = terms.cumsum() - terms
        history = totals - totals[self.episodes.searchsorted(self.episodes)]
        return np.column_stack([residuals, self.strata.center_rows(history[:, None])])

    def _subtract_linear_fit(self, values: Array) -> Array:
        residuals = self.strata.center_rows(values)
        residuals[self.is_unmatched] -= self.basis @ (self.basis.T @ residuals[self.is_unmatched])
        return residuals

    def _subtract_network_fit(self, values: Array) -> Array:
        inputs = self.inputs[self.is_unmatched]
        residuals = values.copy()
        encoded = np.column_stack([self.table.encode_queries(inputs[:, :-1]), inputs[:, -1]])
        residuals[self.is_unmatched] = Regression(
            encoded,
            values[self.is_unmatched],
            self.episodes[self.is_unmatched],
            self.rng,
            quick=True,
        ).residuals
        return self.strata.center_rows(residuals)

    def _measure_association(self, outcomes: Array, covariates: Array) -> Association:
        covariances, errors = measure_association(
            outcomes, covariates, self.weights, self.episodes, self.strata
        )
        # The linear regression shrinks the residuals by the degrees of freedom that it uses.
        row_count, rank = self.basis.shape
        return Association(covariances, errors * np.sqrt(1 + rank / max(row_count - rank, 1)))

    def _measure_unadjusted(self, outcomes: Array) -> Array:
        """Return the covariances [Y, Z] within strata, without any regression."""
        covariates = self._add_history(self.strata.center_rows(self.covariates))
        weights = self.weights[:, None] / self.weights.sum()
        return np.asarray(self.strata.center_rows(outcomes).T @ (weights * covariates))

    def _measure_scale(self, residuals: Array) -> Array:
        """Return the weighted root mean square of each column, counting matched rows as 0."""
        weights = self.weights * self.is_unmatched / self.weights.sum()
        return np.asarray(np.sqrt(weights @ residuals**2))

"""Selecting a policy of a sweep. Mean is traded only for a significant gain in CVaR."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from zoo.errors import InputError
from zoo.evaluation.differences import Difference
from zoo.evaluation.result import Evaluation


@dataclass(frozen=True)
class MeanFloor:
    """The lower bound on the mean of a recommended policy.

    Attributes:
        min_mean: An absolute bound.
        max_mean_loss: The fraction of the risk-neutral pilot's mean that may be lost.
    """

    min_mean: float | None = None
    max_mean_loss: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= (self.max_mean_loss or 0) <= 1:
            raise InputError(
                f"--max-mean-loss must be a fraction from 0 to 1, not {self.max_mean_loss}"
            )
        if not math.isfinite(self.min_mean or 0):
            raise InputError(f"--min-mean must be a finite number, not {self.min_mean}")

    def compute_min_mean(self, pilot: Evaluation) -> float | None:
        """Return the higher of the two bounds, or None if neither is set."""
        bounds = [] if self.min_mean is None else [self.min_mean]
        if self.max_mean_loss is not None:
            bounds.append(pilot.mean - self.max_mean_loss * abs(pilot.mean))
        return max(bounds, default=None)

    def is_satisfied(self, evaluation: Evaluation, pilot: Evaluation) -> bool:
        """Return whether the whole intervals of the mean and its paired loss satisfy the bounds."""
        if self.min_mean is not None and evaluation.mean_lo < self.min_mean:
            return False
        if self.max_mean_loss is None or evaluation is pilot:
            return True
        max_loss = self.max_mean_loss * abs(pilot.mean)
        return compute_difference("mean", evaluation, pilot).low >= -max_loss


def compute_difference(
    metric: str, first: Evaluation, second: Evaluation, names: tuple[str, str] = ("", "")
) -> Difference:
    """Return the paired difference of `metric`, `first` minus `second`."""
    return Difference.from_evaluations(None, names, metric, first, second)


def recommend_policy(evaluations: Mapping[str, Evaluation]) -> str | None:
    """Return the policy with the best mean whose CVaR is not significantly below the best."""
    if not evaluations:
        return None
    safest = max(evaluations.values(), key=lambda evaluation: evaluation.cvar)
    rejected_cvars = [
        evaluation.cvar
        for evaluation in evaluations.values()
        if compute_difference("cvar", safest, evaluation).low > 0
    ]
    # A wider interval must not save a policy whose CVaR is no higher than a rejected one's.
    threshold = max(rejected_cvars, default=-math.inf)
    eligible = [name for name, evaluation in evaluations.items() if evaluation.cvar > threshold]
    return max(eligible, key=lambda name: (evaluations[name].mean, evaluations[name].cvar))

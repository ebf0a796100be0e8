"""Proposing the settings of each trial of one task and row, with Optuna."""

from collections.abc import Mapping

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from scipy.stats import qmc

from zoo.studies.schema import Range, SearchSpace


def _build_distribution(space: SearchSpace) -> BaseDistribution:
    if isinstance(space, Range):
        return FloatDistribution(space.low, space.high, log=space.log)
    return CategoricalDistribution(range(len(space)))  # By index, as a choice may be a list.


def _compute_quantile(space: SearchSpace, fraction: float) -> float:
    """Map a fraction in [0, 1) to a value of a range, or to the index of a choice."""
    if not isinstance(space, Range):
        return int(fraction * len(space))
    if space.log:
        return float(space.low * (space.high / space.low) ** fraction)
    return space.low + fraction * (space.high - space.low)


class Search:
    """The first `startup_count` trials form a Latin hypercube, and TPE proposes the rest.

    The same scores always lead to the same proposals, so replaying a search resumes it.
    """

    def __init__(self, spaces: Mapping[str, SearchSpace], startup_count: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.spaces = spaces
        sampler = optuna.samplers.TPESampler(n_startup_trials=startup_count, seed=0)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        hypercube = qmc.LatinHypercube(len(spaces), scramble=False, rng=np.random.default_rng(0))
        for fractions in hypercube.random(startup_count):
            point = {
                key: _compute_quantile(spaces[key], fraction)
                for key, fraction in zip(spaces, fractions.tolist(), strict=True)
            }
            self.study.enqueue_trial(point)

    def propose_trial(self) -> tuple[int, dict[str, object]]:
        """Return a new trial's number and its settings, rounded to three significant digits."""
        distributions = {key: _build_distribution(space) for key, space in self.spaces.items()}
        trial = self.study.ask(distributions)
        settings: dict[str, object] = {}
        for key, space in self.spaces.items():
            value = trial.params[key]
            if isinstance(space, Range):
                settings[key] = min(max(float(f"{value:.3g}"), space.low), space.high)
            else:
                settings[key] = space[value]
        return trial.number, settings

    def report_score(self, number: int, score: float) -> None:
        """Record the score of trial `number`. NaN marks a failed trial, which ranks last."""
        self.study.tell(number, -np.inf if np.isnan(score) else score)

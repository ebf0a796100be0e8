"""The result of an evaluation, and the notes that qualify its metrics."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from zoo import risk as measures
from zoo.arrays import Array
from zoo.errors import InputError
from zoo.evaluation.config import count_episodes_for_tail
from zoo.evaluation.finite import NEGLIGIBLE_PROBABILITY, ExactDistribution
from zoo.evaluation.requirements import METRICS, Requirement
from zoo.exact.moments import Moments
from zoo.stats.intervals import MIN_EPISODES, Interval, can_bound_tail
from zoo.stats.unobserved import Support, Triple


def flatten_metrics(estimates: Mapping[str, Triple]) -> dict[str, Any]:
    """Return `NAME`, `NAME_lo` and `NAME_hi` for each of `METRICS`, with None for a missing one."""
    return {
        name + suffix: None if value is None else float(value)
        for name in METRICS
        for suffix, value in zip(("", "_lo", "_hi"), estimates.get(name, [None] * 3), strict=True)
    }


@dataclass(frozen=True)
class MetricsResult:
    """The base class of a result that has the fields of `flatten_metrics`."""

    def summary(self) -> dict[str, Any]:
        """Return the scalar fields by name, as `zoo evaluate --json` prints them."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.repr}

    def get_interval(self, metric: str) -> Interval:
        """Return the 95% interval of `metric`, which is one of `METRICS`."""
        return Interval(getattr(self, f"{metric}_lo"), getattr(self, f"{metric}_hi"))

    @property
    def metric_names(self) -> list[str]:
        """The names of the metrics that are defined."""
        return [name for name in METRICS if getattr(self, name) is not None]

    def meets(self, requirement: str) -> bool:
        """Decide a requirement, as `zoo evaluate --require` does.

        An `Evaluation` first runs as many episodes as the requirement needs, unless `episodes`
        was set.

        Args:
            requirement: An inequality such as "failure<=0.01" or "cvar>=30".

        Returns:
            Whether the metric's whole interval satisfies the inequality.
        """
        return self.describe_violation(Requirement.parse(requirement)) is None

    def describe_violation(self, requirement: Requirement) -> str | None:
        """Return why `requirement` is not met, or None if it is."""
        metric = requirement.metric
        return requirement.describe_violation(getattr(self, metric), *self.get_interval(metric))


@dataclass(frozen=True)
class Evaluation(MetricsResult):
    """A policy's metrics on an environment, each with a 95% interval from `NAME_lo` to `NAME_hi`.

    Both ends of an exact metric equal its value. Any other interval allows for outcomes that no
    episode showed, and an end that the episodes cannot support is infinite. `failure` and `cost`
    are None on an environment that does not define them.
    """

    env: str
    mean: float
    mean_lo: float
    mean_hi: float
    variance: float
    variance_lo: float
    variance_hi: float
    value_at_risk: float
    value_at_risk_lo: float
    value_at_risk_hi: float
    cvar: float
    cvar_lo: float
    cvar_hi: float
    failure: float | None  # the probability that an episode fails
    failure_lo: float | None
    failure_hi: float | None
    cost: float | None  # the mean of an episode's summed `info["cost"]`
    cost_lo: float | None
    cost_hi: float | None
    failure_rule: str | None
    alpha: float
    gamma: float
    exact: bool  # whether the mean and the variance are solved instead of sampled
    exact_tail: bool  # whether VaR and CVaR are solved too
    deterministic: bool
    episodes: int
    terminated: float  # the fraction of the episodes that ended by termination
    cut_off: int  # the number of episodes that `max_steps` truncated
    max_steps: int | None
    returns: Array = field(repr=False)  # [episodes], like the next three
    was_cut: Array = field(repr=False)
    failed: Array | None = field(repr=False)
    costs: Array | None = field(repr=False)
    solved: frozenset[str] = field(repr=False)  # the names of the exact metrics
    unfinished: float = field(repr=False)  # the exact probability of truncation, where it is known
    distribution: ExactDistribution | None = field(repr=False)
    moments: Moments | None = field(repr=False)
    sampling_estimates: Mapping[str, Triple] = field(repr=False)  # with sampling error alone
    return_support: Support = field(repr=False)  # assumed for unobserved episodes
    cost_support: Support | None = field(repr=False)
    action_noise: float | Sequence[float] | None = None
    has_default_episodes: bool = field(default=False, repr=False)
    # Evaluates the same policy on a given number of episodes.
    reevaluate: Callable[[int], Evaluation] | None = field(default=None, repr=False, compare=False)

    def __getstate__(self) -> dict[str, object]:
        """Omit `reevaluate`, since its policy and environment need not be picklable."""
        return vars(self) | {"reevaluate": None}

    def measure(self, risk: measures.RiskMeasure | str) -> float:
        """Compute any risk measure of the return.

        Args:
            risk: A measure, or its text, such as "evar:0.1".

        Returns:
            Its value on the exact distribution if that was solved, or else on `returns`.
        """
        return float(measures.parse(risk)(*(self.distribution or (self.returns,))))

    def describe_violation(self, requirement: Requirement) -> str | None:
        """Return why `requirement` is not met, or None, after running more episodes if needed."""
        required_episodes = requirement.episode_count
        is_sampled = requirement.metric not in self.solved
        if is_sampled and self.has_default_episodes and self.episodes < required_episodes:
            if self.reevaluate is None:
                raise InputError(
                    f"{requirement} takes {required_episodes} episodes, and a copy of a result "
                    f"cannot run more; evaluate the policy with episodes={required_episodes}"
                )
            return self.reevaluate(required_episodes).describe_violation(requirement)
        if requirement.metric not in self.metric_names:
            raise requirement.build_undefined_error(self.env)
        reason = super().describe_violation(requirement)
        # The interval of failure allows for truncated episodes. Their later rewards have no bound.
        if self.truncation_note and (
            requirement.metric != "failure" or (reason and "not shown" in reason)
        ):
            return (
                f"{requirement} is not shown: episodes that max_steps={self.max_steps} truncated "
                "are undecided; raise max_steps, or set env.max_episode_steps if the environment "
                "ends there"
            )
        return reason

    @property
    def truncation_note(self) -> str | None:
        """The sentence that every output carries if `max_steps` truncated episodes."""
        if not (self.cut_off or (self.max_steps and self.unfinished > NEGLIGIBLE_PROBABILITY)):
            return None
        quantity = f"{self.cut_off} of {self.episodes}" if self.cut_off else "Some"
        return (
            f"{quantity} episodes were cut off at {self.max_steps} steps (max_steps), so the "
            "figures leave out whatever comes later."
        )

    @property
    def notes(self) -> list[str]:
        """Sentences on what the metrics cannot show."""
        return self.episode_notes + describe_supports([self])

    @property
    def episode_notes(self) -> list[str]:
        """The notes on the number of episodes and on their truncation."""
        notes = [self.truncation_note]
        if not self.exact_tail:
            notes.append(format_tail_note(self.episodes, self.alpha))
        if not self.solved.issuperset(self.metric_names):
            notes.append(_format_event_note(self.episodes))
        return [note for note in notes if note]


def describe_supports(results: Sequence[Evaluation]) -> list[str]:
    """State what the intervals assume about outcomes that no episode showed.

    Args:
        results: Evaluations that are shown together.

    Returns:
        For the return and for the cost, a sentence with the range that all their intervals allow
        for, and another if an interval is open.
    """
    supports_by_total = {
        "return": [result.return_support for result in results if not result.exact_tail],
        "cost": [
            result.cost_support
            for result in results
            if result.cost_support and "cost" not in result.solved
        ],
    }
    notes = []
    for total, supports in supports_by_total.items():
        bounded = [support for support in supports if math.isfinite(support.high - support.low)]
        if bounded:
            low = max(support.low for support in bounded)
            high = min(support.high for support in bounded)
            suffix = f"; declare {total}_range=[LOW, HIGH] if it can lie beyond"
            if bounded[0].declared == (low, high):
                suffix = f", as {total}_range declares"
            notes.append(
                f"The intervals allow for such an event with a {total} from {low:.4g} to "
                f"{high:.4g}{suffix}."
            )
        has_finite_variance = all(support.bounds_variance for support in supports)
        if len(bounded) < len(supports) or not has_finite_variance:
            notes.append(
                f"An interval is open where the {total} was always 0 or has a heavy tail; declare "
                f"{total}_range=[LOW, HIGH] if it is bounded."
            )
    return notes


def format_tail_note(episode_count: int, alpha: float) -> str | None:
    """Return a note if `episode_count` is too small to bound CVaR(`alpha`), or else None."""
    if can_bound_tail(episode_count, alpha):
        return None
    return (
        f"{episode_count} episodes cannot bound CVaR({alpha:g}) from below; that takes at least "
        f"{count_episodes_for_tail(alpha, MIN_EPISODES)}."
    )


def _format_event_note(episode_count: int) -> str:
    """State the rule of three's bound on the probability of an unobserved event."""
    return (
        f"An event that none of the {episode_count} episodes met may still have a chance of up to "
        f"{100 * min(3 / episode_count, 1):.3g}%."
    )

"""Requirements such as `failure<=0.01`, which the whole interval of a metric must meet."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

from zoo.errors import InputError, build_unknown_error
from zoo.evaluation.config import MAX_DEFAULT_EPISODES, EvaluationConfig
from zoo.simulation.task import Task

METRICS = ("mean", "variance", "value_at_risk", "cvar", "failure", "cost")
RELATIONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}
# The expected number of failures of a policy whose failure rate equals the threshold. With fewer
# episodes than that takes, even a policy that never fails could not pass.
FAILURES_AT_THRESHOLD = 10
# The episode count for a mean, a variance, CVaR or a cost. It leaves a probability of 0.06% for
# outcomes that no episode showed.
DECISION_EPISODES = 5000


@dataclass(frozen=True)
class Requirement:
    """An inequality between one of `METRICS` and a threshold."""

    metric: str
    relation: str
    threshold: float

    @classmethod
    def parse(cls, text: str) -> Requirement:
        """Parse `text` such as `cvar>=30`, `failure<=0.01` or `failure<=1%`."""
        number_pattern = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
        match = re.fullmatch(rf"\s*(\w+)\s*([<>]=?)\s*({number_pattern})\s*(%?)\s*", text.lower())
        if not match:
            raise InputError(f"write a requirement as 'failure<=0.01' or 'cvar>=30', not '{text}'")
        metric, relation, number, percent_sign = match.groups()
        threshold = float(number) / (100 if percent_sign else 1)
        if metric not in METRICS:
            raise build_unknown_error("metric", metric, METRICS)
        if metric == "failure" and not 0 <= threshold <= 1:
            raise InputError(f"in '{text}': failure is a probability, from 0 to 1 or up to 100%")
        if metric != "failure" and percent_sign:
            raise InputError(f"in '{text}': only failure takes a percentage, not {metric}")
        return cls(metric, relation, threshold)

    def __str__(self) -> str:
        return f"{self.metric}{self.relation}{self.threshold:g}"

    def build_undefined_error(self, source_name: str) -> InputError:
        """Return the error for an environment or a dataset that does not define the metric."""
        remedy = "define it with failure=RULE"
        if self.metric == "cost":
            remedy = 'report info["cost"] at every step'
        return InputError(f"cannot check {self}: {source_name} defines no {self.metric}; {remedy}")

    @property
    def episode_count(self) -> int:
        """The minimum number of episodes that decide it, unless the user sets their number."""
        if self.metric == "value_at_risk":  # its interval holds for any distribution
            return 0
        if self.metric != "failure":
            return DECISION_EPISODES
        if not self.threshold:
            return 0
        return min(math.ceil(FAILURES_AT_THRESHOLD / self.threshold), MAX_DEFAULT_EPISODES)

    def describe_violation(self, value: float, low: float, high: float) -> str | None:
        """Return why `value` with the interval [`low`, `high`] does not meet it, or else None."""
        low_holds, high_holds = (
            RELATIONS[self.relation](end, self.threshold) for end in (low, high)
        )
        if low_holds and high_holds:
            return None
        estimate = f"{self.metric} is {value:.6g}"
        if low < high:
            estimate += f" [{low:.6g}, {high:.6g}]"
        if not (low_holds or high_holds):
            return f"{self} is broken: {estimate}"
        remedy = "more episodes"
        if math.isinf(high if low_holds else low):
            remedy += f" or {'cost' if self.metric == 'cost' else 'return'}_range=[LOW, HIGH]"
        return f"{self} is not shown: {estimate}, and {remedy} may decide it"


def plan_episodes(
    config: EvaluationConfig, task: Task, requirements: Sequence[Requirement]
) -> EvaluationConfig:
    """Return `config` with enough episodes to decide `requirements`, unless `episodes` is set."""
    # The user's code may report a cost in a step that the environment check did not reach.
    is_defined = {
        "failure": task.failure_rule or (task.fails_by_late_cost and not task.is_built_in),
        "cost": task.has_costs or not task.is_built_in,
    }
    for requirement in requirements:
        if not is_defined.get(requirement.metric, True):
            raise requirement.build_undefined_error(task.name)
    episode_count = max((requirement.episode_count for requirement in requirements), default=0)
    if config.episodes or episode_count <= (config.resolve_defaults(task).episodes or 0):
        return config
    return config.model_copy(update={"episodes": episode_count})

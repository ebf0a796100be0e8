"""The result of an estimate from a dataset."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from zoo.arrays import Array
from zoo.errors import InputError
from zoo.evaluation.metric_table import TableRow, align_columns, format_cells, format_legend
from zoo.evaluation.requirements import Requirement
from zoo.evaluation.result import Evaluation, MetricsResult


@dataclass(frozen=True, kw_only=True)
class Estimate(MetricsResult):
    """A policy's metrics as estimated from a dataset, each with a 95% interval as in `Evaluation`.

    If the dataset supports no estimate, every metric is None, `covered` is false and `reason` says
    why. `logged` holds the metrics of the logging policy, from all of the dataset's episodes.
    """

    log: str  # the name of the dataset
    mean: float | None = None
    mean_lo: float | None = None
    mean_hi: float | None = None
    variance: float | None = None
    variance_lo: float | None = None
    variance_hi: float | None = None
    value_at_risk: float | None = None
    value_at_risk_lo: float | None = None
    value_at_risk_hi: float | None = None
    cvar: float | None = None
    cvar_lo: float | None = None
    cvar_hi: float | None = None
    failure: float | None = None  # the probability that an episode has a step with a cost
    failure_lo: float | None = None
    failure_hi: float | None = None
    cost: float | None = None
    cost_lo: float | None = None
    cost_hi: float | None = None
    reason: str | None = None
    alpha: float
    gamma: float
    deterministic: bool
    episodes: int  # the number of logged episodes that the estimate uses
    effective_episodes: float | None = None  # their worth in episodes of the policy itself
    logged: Evaluation = field(repr=False)
    returns: Array = field(repr=False)  # of the episodes that were run on the model
    notes: list[str] = field(repr=False)  # sentences on what the metrics cannot show
    solved: ClassVar[frozenset[str]] = frozenset()  # no metric is exact

    @property
    def covered(self) -> bool:
        """Whether the dataset supports an estimate for this policy."""
        return self.reason is None

    def describe_violation(self, requirement: Requirement) -> str | None:
        if requirement.metric not in self.logged.metric_names:
            if self.logged.costs is not None:
                raise requirement.build_undefined_error(self.log)
            raise InputError(f"cannot check {requirement}: {self.log} has no column of costs")
        if not self.covered:
            return f"{requirement} is not shown: the log gives no figure"
        return super().describe_violation(requirement)

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"covered": self.covered, "logged": self.logged.summary()}

    def __str__(self) -> str:
        rows: dict[str, TableRow] = {"logged": self.logged}
        sentences = [format_legend(self.gamma), *self.notes]
        if self.covered:
            rows["estimated"] = self
        else:
            sentences.insert(0, f"No figure for this policy. {self.reason}")
        return "\n".join([*align_columns(format_cells(rows)), "", *sentences])

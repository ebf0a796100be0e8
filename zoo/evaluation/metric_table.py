"""The text table of metrics, which has a row for each policy."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from zoo import formatting
from zoo.evaluation.differences import COMPARED_METRICS
from zoo.stats.intervals import Interval


class TableRow(Protocol):
    """What the table reads of an `Evaluation` or an `Estimate`, besides each metric's field."""

    @property
    def alpha(self) -> float: ...

    @property
    def solved(self) -> frozenset[str]: ...

    @property
    def metric_names(self) -> list[str]: ...

    def get_interval(self, metric: str) -> Interval: ...


def format_cells(results: Mapping[str, TableRow]) -> list[list[str]]:
    """Return the headings, and a row for each of the named `results`."""
    first = next(iter(results.values()))
    columns = [["Policy", *results]]
    for metric in COMPARED_METRICS:
        if metric not in first.metric_names:
            continue
        estimates = [
            (getattr(result, metric), *result.get_interval(metric)) for result in results.values()
        ]
        if metric == "failure":
            formatter = formatting.get_percent_formatter(np.ravel(estimates))
        else:
            formatter = formatting.get_formatter(np.ravel(estimates))
        column = [f"CVaR({first.alpha:g})" if metric == "cvar" else metric.capitalize()]
        for result, (value, low, high) in zip(results.values(), estimates, strict=True):
            if metric in result.solved:
                column.append(f"{formatter(value)} (exact)")
            else:
                column.append(f"{formatter(value)} [{formatter(low)}, {formatter(high)}]")
        columns.append(column)
    return [list(row) for row in zip(*columns, strict=True)]


def align_columns(rows: list[list[str]]) -> list[str]:
    """Join the cells of each row into a line, with the columns left-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = ([cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows)
    return ["  ".join(row).rstrip() for row in padded]


def format_legend(gamma: float) -> str:
    """Return the sentences that explain a table whose returns are discounted by `gamma`."""
    discounting = "undiscounted" if gamma == 1 else f"discounted by {gamma:g}"
    return f"Returns are {discounting}. Brackets hold 95% intervals."

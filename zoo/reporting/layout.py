"""Formatting tables of metrics for display, as text cells with intervals under headings."""

import math
from collections.abc import Callable, Iterable

import pandas as pd

from zoo.formatting import Formatter, get_formatter, get_percent_formatter
from zoo.reporting.allowance import widen_policies
from zoo.reporting.results import DEFAULT_CONDITION_LABEL, TableRow
from zoo.reporting.tables import NO_ESTIMATE


def _get_general_formatter(values: Iterable[float]) -> Formatter:
    return "{:g}".format


def _get_fixed_percent_formatter(values: Iterable[float]) -> Formatter:
    """Use one decimal, since a fraction of an optimum needs no more digits near 0 than near 1."""
    return "{:z.1%}".format


TEXT_HEADINGS = {
    "task": "Task",
    "condition": "Condition",
    "agent": "Agent",
    "objective": "Objective",
}
# Each metric's heading, and the function that selects a formatter for its values.
METRIC_FORMATS: dict[str, tuple[str, Callable[[Iterable[float]], Formatter]]] = {
    "step_size": ("Step size", _get_general_formatter),
    "mean": ("Mean", get_formatter),
    "cvar": ("CVaR", get_formatter),
    "objective_value": ("Objective's value", get_formatter),
    "failure": ("Failure", get_percent_formatter),
    "terminated": ("Terminated", get_percent_formatter),
    "cost": ("Cost", get_formatter),
    "mean_share_median": (
        "Share of the best mean within the limit (median)",
        _get_fixed_percent_formatter,
    ),
    "variance": ("Variance", get_formatter),
    "variance_cut": ("Cut", get_percent_formatter),
    "variance_median": ("Median variance", get_formatter),
    "variance_ratio": ("Variance ratio (geometric)", get_formatter),
    "gap_closed_median": ("CVaR gap closed (median)", _get_fixed_percent_formatter),
    "cvar_error": ("Critic's CVaR error (sd)", get_formatter),
    "error": ("Error (RMS)", get_formatter),
    "negative": ("Negative", get_percent_formatter),
}
# One seed can dominate the average variance, so the variance ratio shows the interval instead.
METRICS_WITHOUT_INTERVAL = ("variance",)


def _format_column(table: pd.DataFrame, metric: str) -> list[str]:
    bound_columns = [] if metric in METRICS_WITHOUT_INTERVAL else [f"{metric}_lo", f"{metric}_hi"]
    estimates = table.reindex(columns=[metric, *bound_columns]).to_numpy(float)
    _, select_formatter = METRIC_FORMATS[metric]
    formatter = select_formatter(estimates.ravel())

    def format_cell(value: float, low: float = math.nan, high: float = math.nan) -> str:
        if pd.isna(value):
            return ""
        if low < high:
            return f"{formatter(value)} [{formatter(low)}, {formatter(high)}]"
        return formatter(value)

    return [format_cell(*estimate) for estimate in estimates]


def _is_displayed(table: pd.DataFrame, metric: str) -> bool:
    if metric not in table or table[metric].isna().all():
        return False
    if metric == "terminated":  # It is informative where it counts falls and failure is undefined.
        lacks_failure = table["failure"].isna() if "failure" in table else True
        fractions = table.loc[(table["gamma"] == 1) & ~table["exact"] & lacks_failure, metric]
        return bool(fractions.max() > 0 and fractions.min() < 1)
    return True


def format_table(table: pd.DataFrame, swept_column: str = "") -> pd.DataFrame:
    """Return `table` as text cells. `swept_column` holds the setting that the rows sweep."""
    cells: dict[str, pd.Series[str] | list[str]] = {}
    for column, heading in TEXT_HEADINGS.items():
        if column in table and any(table[column].dropna()):
            placeholder = DEFAULT_CONDITION_LABEL if column == "condition" else ""
            cells[heading] = table[column].fillna("").replace("", placeholder)
    if "fixed" in table and table.loc[~table["fixed"], "seeds"].nunique() > 1:
        cells["Seeds"] = table["seeds"].astype(str).where(~table["fixed"], "")
    rows = table.to_dict("records")
    if "seeds_within_limits" in table:
        cells["Seeds within the limit"] = [_format_feasible_seeds(row) for row in rows]
    if swept_column:
        points = table[swept_column]
        cells[swept_column] = ["" if pd.isna(point) else f"{point:g}" for point in points]
    for metric, (heading, _) in METRIC_FORMATS.items():
        if _is_displayed(table, metric):
            if metric == "cvar" and "alpha" in table:
                heading += f"({table['alpha'].iloc[0]:g})"
            cells[heading] = _format_column(table, metric)
    if "seeds_without_figure" in table:
        means = cells.get("Mean", [""] * len(table))
        cells["Mean"] = [
            NO_ESTIMATE if missing_count > 0 else mean
            for missing_count, mean in zip(table["seeds_without_figure"], means, strict=True)
        ]
    if "paper_mean" in table:
        cells["Paper: mean / variance (cut)"] = [_format_published_metrics(row) for row in rows]
    return pd.DataFrame(cells)


def format_champions(champions: pd.DataFrame, swept_column: str) -> pd.DataFrame:
    """Format a table of single policies, whose intervals are over episodes and not over seeds."""
    pattern = "^(task|condition|row|point|alpha|(mean|cvar|failure|cost).*)$"
    table = widen_policies(champions).filter(regex=pattern)
    table = table.rename(columns={"row": "agent", "point": swept_column})
    return format_table(table, swept_column).assign(
        Seed=champions["seed"].astype(str), Episodes=champions["episodes"].map("{:,}".format)
    )


def _format_feasible_seeds(row: TableRow) -> str:
    """Format how many seeds satisfy the constraints, such as "3 of 4 (failure 3%)"."""
    if pd.isna(row["seeds_within_limits"]):
        return ""
    constraints = []
    if pd.notna(row.get("max_failure")):
        constraints.append(f"failure {100 * row['max_failure']:g}%")
    if pd.notna(row.get("max_cost")):
        constraints.append(f"cost {row['max_cost']:g}")
    return f"{row['seeds_within_limits']:.0f} of {row['seeds']} ({', '.join(constraints)})"


def _format_published_metrics(row: TableRow) -> str:
    """Format the paper's mean and variance with all their published digits."""
    if pd.isna(row["paper_mean"]):
        return ""
    reduction = row["paper_cut"]
    suffix = f" ({reduction:.0%})" if pd.notna(reduction) and reduction else ""
    return f"{row['paper_mean']:.10g} / {row['paper_variance']:.10g}{suffix}"

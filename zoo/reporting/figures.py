"""The figures of a study. Each `plot_` function draws one, with a panel for each task."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from zoo.arrays import Array
from zoo.reporting.results import DEFAULT_CONDITION_LABEL, Results
from zoo.reporting.style import (
    add_legend,
    assign_colors,
    create_panels,
    create_wrapped_panels,
    format_percent_tick,
    set_log_scale,
)
from zoo.risk import CVaR

MIN_BOXPLOT_SEEDS = 5  # A box plot shows five statistics.


class RowStyle(TypedDict):
    """The Matplotlib keywords that identify a row of the study."""

    label: str
    color: str


def group_by_task_and_row(
    results: Results, table: pd.DataFrame
) -> Iterator[tuple[int, RowStyle, pd.DataFrame]]:
    """Yield the task's index, the row's style and the subset of `table`, for each task and row."""
    tasks = list(results.envs)
    colors = assign_colors(results.read_table("policies")["row"])
    for (task, row), group in table.groupby(["task", "row"], sort=False):
        yield tasks.index(str(task)), RowStyle(label=str(row), color=colors[row]), group


def create_task_panels(results: Results, row_count: int = 1) -> tuple[Figure, Array]:
    """Return a figure and its axes of shape [row_count, task count], titled by task."""
    figure, panels = create_wrapped_panels(row_count, len(results.envs))
    for panel, task in zip(panels[0], results.envs, strict=True):
        panel.set_title(task)
    return figure, panels


def _create_metric_panels(results: Results, metric_count: int) -> tuple[Figure, Array]:
    """Return axes of shape [metric_count, task count], side by side if there is one task."""
    if len(results.envs) > 1:
        return create_task_panels(results, metric_count)
    figure, panels = create_panels(1, metric_count, 3.7, 3)
    return figure, panels.T


def _hide_empty_panels(figure: Figure) -> None:
    for panel in figure.axes:
        if not panel.has_data():
            panel.set_axis_off()


def _compute_quartiles(curves: pd.DataFrame, x_column: str, y_column: str) -> pd.DataFrame:
    """Return the quantiles 0.25, 0.5 and 0.75 of `y_column` over seeds, at each `x_column`."""
    values = curves.groupby(x_column)[y_column]
    return values.quantile(np.array([0.25, 0.5, 0.75])).unstack().dropna().astype(float)


def plot_learning_curves(results: Results) -> Figure:
    results = results.filter_tasks("curves")
    curves = results.read_table("curves")
    # A run logs the CVaR at the alpha of its own measure.
    alphas = curves.groupby("row")["alpha"].first().dropna() if "alpha" in curves else pd.Series()
    metric_labels = {
        "mean": "mean",
        "cvar": f"CVaR({alphas.iloc[0]:g})" if alphas.nunique() == 1 else "CVaR",
        "variance": "variance",
    }
    figure, panels = _create_metric_panels(results, len(metric_labels))
    # The rows share the x-axis, so it counts episodes only if all of them do.
    unit = "episodes" if "episodes" in curves and curves["episodes"].notna().all() else "steps"
    for task_index, row_style, row_curves in group_by_task_and_row(results, curves):
        row = row_style["label"]
        if alphas.nunique() > 1 and row in alphas:
            row_style["label"] += f" (CVaR at {alphas[row]:g})"
        band_style = {"color": row_style["color"], "alpha": 0.2, "linewidth": 0}
        for panel, metric in zip(panels[:, task_index], metric_labels, strict=True):
            if metric in row_curves:
                band = _compute_quartiles(row_curves, unit, metric)
                if not band.empty:
                    marker = "o" if len(band) == 1 else ""
                    panel.plot(band.index, band[0.5], marker=marker, **row_style)
                    panel.fill_between(band.index, band[0.25], band[0.75], **band_style)
            panel.set(xlabel=unit, ylabel=f"{metric_labels[metric]} of the return")
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    add_legend(figure)
    return figure


def _list_rows_by_task(results: Results, table: pd.DataFrame) -> list[list[str]]:
    """Return the row labels of each task, which differ if a row has `only`."""
    return [list(dict.fromkeys(table.loc[table["task"] == task, "row"])) for task in results.envs]


def plot_variances(results: Results) -> Figure:
    results = results.filter_tasks("returns")
    figure, panels = create_task_panels(results)
    policies = results.read_table("policies").dropna(subset="variance")
    rng = np.random.default_rng(0)
    rows_by_task = _list_rows_by_task(results, policies)
    for task_index, row_style, seeds in group_by_task_and_row(results, policies):
        panel = panels[0, task_index]
        position = rows_by_task[task_index].index(row_style["label"])
        variances = seeds["variance"]
        has_box = len(variances) >= MIN_BOXPLOT_SEEDS
        if has_box:
            box_style = {"widths": 0.6, "showfliers": False, "medianprops": {"color": "black"}}
            panel.boxplot(variances, positions=[position], **box_style)
        x = position + rng.uniform(-0.2, 0.2, len(variances))
        size = 10 if has_box else 28
        panel.scatter(x, variances, s=size, alpha=0.7, color=row_style["color"], linewidths=0)
    for panel, task, rows in zip(panels[0], results.envs, rows_by_task, strict=True):
        panel.set_xticks(range(len(rows)), rows, rotation=25, ha="right")
        panel.set(ylabel="variance of the return", xlim=(-0.6, len(rows) - 0.4))
        variances = policies.loc[policies["task"] == task, "variance"]
        if 0 < 10 * variances.min() < variances.max():
            set_log_scale(panel)
    return figure


def _compute_bin_edges(values: pd.Series[float]) -> Array:
    """Return edges with a margin, since `values` may be equal or differ only by rounding."""
    low, high = values.min(), values.max()
    margin = max(0.01 * (high - low), 1e-6 * abs(high)) or 1
    return np.linspace(low - margin, high + margin, 60)


def plot_return_histograms(results: Results) -> Figure:
    """Plot a histogram for each row, with the worst `alpha` of it dark and the CVaR marked."""
    results = results.filter_tasks("returns")
    returns = results.read_table("returns")
    alpha = results.read_table("policies")["alpha"].iloc[0]
    rows_by_task = _list_rows_by_task(results, returns)
    row_count = max(map(len, rows_by_task))
    figure, panels = create_wrapped_panels(row_count, len(results.envs), 3.7, 0.85)
    for task_panels, task, rows in zip(panels.T, results.envs, rows_by_task, strict=True):
        task_panels[0].set_title(task)
        task_panels[len(rows) - 1].set_xlabel("return")
        for unused_panel in task_panels[len(rows) :]:
            unused_panel.set_axis_off()
    edges_by_task = [
        _compute_bin_edges(returns.loc[returns["task"] == task, "value"]) for task in results.envs
    ]
    for task_index, row_style, row_returns in group_by_task_and_row(results, returns):
        rows = rows_by_task[task_index]
        edges = edges_by_task[task_index]
        panel = panels[rows.index(row_style["label"]), task_index]
        values = row_returns["value"].to_numpy(float)
        counts = np.histogram(values, edges)[0]
        tail_counts = np.diff(np.minimum(np.cumsum([0, *counts]), alpha * len(values)))
        for bin_counts, opacity in (counts, 0.3), (tail_counts, 1):
            fractions = bin_counts / len(values)
            panel.stairs(fractions, edges, fill=True, alpha=opacity, color=row_style["color"])
        panel.axvline(float(CVaR(alpha)(values)), color="black", linewidth=1)
        set_log_scale(panel)
        min_fraction = 0.5 / len(values)
        panel.set(ylim=(min_fraction, 1.5), xlim=edges[[0, -1]])
        panel.set_yticks([tick for tick in (1e-4, 1e-2, 1) if tick >= min_fraction])
        panel.yaxis.set_major_formatter(format_percent_tick)
        panel.tick_params(axis="y", which="minor", left=False)
        panel.tick_params(labelbottom=row_style["label"] == rows[-1])
        if panel.get_subplotspec().is_first_col() or rows != rows_by_task[task_index - 1]:
            panel.set_ylabel(row_style["label"], rotation=0, ha="right", va="center")
    return figure


def plot_conditions(results: Results) -> Figure:
    policies = results.read_table("policies")
    conditions = list(dict.fromkeys(policies["condition"]))
    tick_labels = [condition or DEFAULT_CONDITION_LABEL for condition in conditions]
    rows = list(dict.fromkeys(policies["row"]))
    metric_labels = {"mean": "mean", "cvar": f"CVaR({policies['alpha'].iloc[0]:g})"}
    if "failure" in policies and policies["failure"].notna().any():
        metric_labels["failure"] = "chance of failure"
    figure, panels = _create_metric_panels(results, len(metric_labels))
    for task_index, row_style, row_policies in group_by_task_and_row(results, policies):
        offset = 0.5 * ((rows.index(row_style["label"]) + 0.5) / len(rows) - 0.5)
        groups = list(row_policies.groupby("condition", sort=False))
        positions = [conditions.index(condition) + offset for condition, _ in groups]
        dot_style = {"s": 8, "alpha": 0.5, "color": row_style["color"], "linewidths": 0}
        for panel, metric in zip(panels[:, task_index], metric_labels, strict=True):
            panel.plot(positions, [seeds[metric].mean() for _, seeds in groups], "o-", **row_style)
            for position, (_, seeds) in zip(positions, groups, strict=True):
                panel.scatter([position] * len(seeds), seeds[metric].astype(float), **dot_style)
            panel.set_xticks(range(len(conditions)), tick_labels, rotation=25, ha="right")
            panel.set_ylabel(metric_labels[metric])
            if metric == "failure":
                panel.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure)
    return figure


def plot_return_distributions(results: Results) -> Figure:
    results = results.filter_tasks("laws")
    figure, panels = create_task_panels(results)
    alpha = results.read_table("policies")["alpha"].iloc[0]
    min_returns = np.full(len(results.envs), np.inf)
    for task_index, row_style, atoms in group_by_task_and_row(results, results.read_table("laws")):
        cdf = atoms.groupby("value")["mass"].sum().cumsum() / atoms["seed"].nunique()
        values = [cdf.index[0], *cdf.index]
        panels[0, task_index].step(values, [1e-9, *cdf], where="post", **row_style)
        min_returns[task_index] = min(min_returns[task_index], cdf.index[cdf > 1e-3][0])
    for panel, min_return in zip(panels[0], min_returns, strict=True):
        panel.axhline(alpha, color="black", linewidth=0.8, linestyle=":")
        set_log_scale(panel)
        panel.set(xlabel="return", ylabel="chance of at most this return", ylim=(1e-3, 1.2))
        panel.set_xlim(left=min_return - 3 if np.isfinite(min_return) else None)
    add_legend(figure)
    return figure


def plot_calibration(results: Results) -> Figure:
    """Plot the first seed of each row, since averaging over seeds would hide a critic's errors."""
    quantiles = results.read_table("quantiles")
    rows = list(dict.fromkeys(quantiles["row"]))
    figure, panels = create_wrapped_panels(len(rows), len(results.envs), height=2)
    for task_index, row_style, fit in group_by_task_and_row(results, results.read_table("linear")):
        panel = panels[rows.index(row_style["label"]), task_index]
        key = fit.iloc[0][["task", "row", "seed"]]
        critic = quantiles[(quantiles[key.index] == key).all(axis=1)]
        panel.step(critic["level"], critic["true"], where="mid", color="black", label="true")
        panel.plot(critic["level"], critic["predicted"], color="#D55E00", label="critic")
        fit_style = {"color": "#0072B2", "markersize": 4, "label": "linear QuantileRegressor"}
        panel.plot(fit["level"], fit["linear"], "o", **fit_style)
        panel.set(title=f"{key['task']}, {row_style['label']}", xlabel="level", ylabel="return")
    _hide_empty_panels(figure)
    add_legend(figure)
    return figure


def plot_frontier(results: Results) -> Figure:
    """Plot the mean against the variance, and each of them against the swept setting."""
    policies = results.read_table("policies")
    figure, panels = create_panels(len(results.envs), 3, 3.7, 3.4)
    for task_index, row_style, seeds in group_by_task_and_row(results, policies):
        frontier_panel, *sweep_panels = panels[task_index]
        points = seeds.groupby("point", dropna=False)[["mean", "variance"]].mean()
        frontier_panel.plot(points["variance"], points["mean"], "o-", markersize=3, **row_style)
        positive_points = points[points.index > 0]
        for panel, metric in zip(sweep_panels, points, strict=True):
            values = positive_points[metric]
            panel.plot(positive_points.index, values, "o-", markersize=3, **row_style)
            panel.set(xlabel=results.swept_key, ylabel=metric)
    for (frontier_panel, *sweep_panels), task in zip(panels, results.envs, strict=True):
        title = task
        if results.has_table("optima"):
            title += ", near the optimum"
            optima = results.read_table("optima")
            optima = optima[optima["task"] == task]
            frontier_panel.plot(optima["variance"], optima["mean"], "k.--", label="planner")
            max_mean = optima["mean"].max()
            span = max_mean - min(optima["mean"].min(), policies["mean"].quantile(0.4))
            frontier_panel.set_ylim(max_mean - 1.5 * span - 1e-9, max_mean + 0.1 * span + 1e-9)
        frontier_panel.set(title=title, xlabel="variance", ylabel="mean")
        if policies["variance"].min() > 0:
            set_log_scale(frontier_panel, "x")
            set_log_scale(sweep_panels[1])
        if (policies["point"] > 0).any():
            for panel in sweep_panels:
                set_log_scale(panel, "x")
    add_legend(figure)
    return figure


def plot_estimator_errors(results: Results) -> Figure:
    curves = results.read_table("curves")
    conditions = list(dict.fromkeys(curves["condition"]))
    colors = assign_colors(curves["agent"])
    figure, panels = create_panels(1, len(conditions), 2.3)
    for (condition, estimator), group in curves.groupby(["condition", "agent"], sort=False):
        panel = panels[0, conditions.index(condition)]
        band = _compute_quartiles(group, "episodes", "error")
        color = colors[estimator]
        panel.plot(band.index, band[0.5], color=color, label=estimator)
        panel.fill_between(band.index, band[0.25], band[0.75], color=color, alpha=0.2, linewidth=0)
        panel.set(title=condition, xlabel="episodes")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    for panel in panels[0]:
        panel.set_ylim(bottom=0)
    panels[0, 0].set_ylabel("RMS error of the variance")
    add_legend(figure)
    return figure

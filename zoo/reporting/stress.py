"""The metrics of a study's rows as one setting of the environment varies."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from zoo.reporting.allowance import attach_supports
from zoo.reporting.figures import create_task_panels, group_by_task_and_row
from zoo.reporting.results import Results
from zoo.reporting.style import add_legend
from zoo.reporting.tables import estimate_metric

METRIC_LABELS = {"failure": "failed episodes", "mean": "mean of the return"}


def build_stress_table(results: Results) -> pd.DataFrame:
    """Return the averages over seeds, with intervals, for each task, row and level."""
    policies = attach_supports(results.read_table("varied"))
    records = []
    for _, seeds in policies.groupby(["task", "row", "level"], sort=False):
        record = {name: seeds[name].iloc[0] for name in ("task", "row", "key", "level", "episodes")}
        record["seeds"] = len(seeds)
        for metric in "mean", "cvar", "failure":
            if metric in seeds and seeds[metric].notna().all():
                record |= estimate_metric(seeds, metric).to_columns(metric)
        records.append(record)
    return pd.DataFrame(records)


def plot_stress_curves(results: Results) -> Figure:
    results = results.filter_tasks("varied")
    table = build_stress_table(results).sort_values("level", kind="stable")
    metrics = [metric for metric in METRIC_LABELS if metric in table]
    figure, panels = create_task_panels(results, len(metrics))
    for task_index, row_style, curve in group_by_task_and_row(results, table):
        band_style = {"color": row_style["color"], "alpha": 0.15, "linewidth": 0}
        for panel, metric in zip(panels[:, task_index], metrics, strict=True):
            panel.plot(curve["level"], curve[metric], "o-", markersize=4, **row_style)
            bounds = curve[[f"{metric}_lo", f"{metric}_hi"]].to_numpy(float).T
            finite_bounds = np.where(np.isfinite(bounds), bounds, np.nan)
            panel.fill_between(curve["level"], *finite_bounds, **band_style)
            panel.set(xlabel=curve["key"].iloc[0], ylabel=METRIC_LABELS[metric])
            if metric == "failure":
                panel.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure)
    return figure

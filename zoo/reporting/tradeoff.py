"""The figure of `zoo frontier`."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from zoo.arrays import Array
from zoo.reporting import style

X_COLUMN = "validation_mean"
Y_COLUMN = "validation_cvar"


def _compute_error_bars(policies: pd.DataFrame, column: str) -> Array:
    """Return the lengths of the lower and upper bars, [2, policy count]. An infinite one is 0."""
    values = policies[column]
    lengths = [values - policies[f"{column}_lo"], policies[f"{column}_hi"] - values]
    return np.asarray(np.nan_to_num(lengths, posinf=0))


def _plot_policies(panel: Axes, policies: pd.DataFrame, marker: str, **marker_style: Any) -> None:
    if policies.empty:
        return
    x, y = policies[X_COLUMN], policies[Y_COLUMN]
    x_errors = _compute_error_bars(policies, X_COLUMN)
    y_errors = _compute_error_bars(policies, Y_COLUMN)
    panel.errorbar(x, y, y_errors, x_errors, "none", ecolor=marker_style["color"], elinewidth=1)
    panel.plot(x, y, marker, **marker_style)


def _label_weights(panel: Axes, sweep: pd.DataFrame, extent: Array) -> None:
    """Label each point with its weight. Points that nearly coincide share one label."""
    tolerance = extent / [12, 25]
    labels: dict[tuple[float, float], list[str]] = {}
    for row in sweep.to_dict("records"):
        point = row[X_COLUMN], row[Y_COLUMN]
        nearby = (other for other in labels if (abs(np.subtract(other, point)) <= tolerance).all())
        labels.setdefault(next(nearby, point), []).append(f"{row['weight']:g}")
    for point, weights in labels.items():
        text = ", ".join(weights)
        panel.annotate(text, point, xytext=(8, 7), textcoords="offset points", fontsize=8)


def plot_tradeoff(table: pd.DataFrame, min_mean: float | None, alpha: float, path: Path) -> None:
    """Plot CVaR against the mean on the validation episodes, which decided the recommendation."""
    sweep = table[~table["baseline"]]
    sweep_color, recommended_color, *baseline_colors = style.PALETTE
    with matplotlib.rc_context(style.STYLE):
        figure, panels = style.create_panels(1, 1, 6.8, 4.4)
        panel = panels[0, 0]
        if min_mean is not None:
            panel.axvline(min_mean, color="black", linestyle=":", linewidth=1, label="lowest mean")
        panel.plot(sweep[X_COLUMN], sweep[Y_COLUMN], color=sweep_color, alpha=0.3)
        _plot_policies(panel, sweep[sweep["allowed"]], "o", color=sweep_color, label="sweep")
        hollow_style = {"color": sweep_color, "markerfacecolor": "white", "label": "not allowed"}
        _plot_policies(panel, sweep[~sweep["allowed"]], "o", **hollow_style)
        star_style = {"color": recommended_color, "markersize": 15, "label": "recommended"}
        _plot_policies(panel, sweep[sweep["recommended"]], "*", **star_style)
        for index, (name, baseline) in enumerate(table[table["baseline"]].groupby("policy")):
            color = baseline_colors[index % len(baseline_colors)]
            _plot_policies(panel, baseline, "s", color=color, label=str(name).rpartition(":")[2])
        _label_weights(panel, sweep, np.ptp(table[[X_COLUMN, Y_COLUMN]].to_numpy(), axis=0))
        title = "Numbers are the weight of CVaR in the objective, and bars are 95% intervals."
        title += "\nThese are the episodes that the pick was made on."
        if table["cut_off"].any():
            title += " Some were cut off (max_steps)."
        panel.margins(0.12)
        panel.set(xlabel="mean return", ylabel=f"CVaR({alpha:g})")
        panel.set_title(title, fontsize=8)
        style.add_legend(figure)
        style.save_figure(figure, path)

"""A comparison of policies as one self-contained HTML page."""

import base64
import io
import math
from pathlib import Path

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from zoo import files
from zoo.arrays import Array
from zoo.evaluation.compare import Comparison
from zoo.evaluation.result import Evaluation
from zoo.reporting import style

MAX_PANELS_PER_ROW = 3
CDF_POINT_COUNT = 400
MIN_PLOTTED_PROBABILITY = 1e-4


def _compute_cdf_points(evaluation: Evaluation, min_probability: float) -> tuple[Array, Array]:
    """Return points (return, cumulative probability), from the exact distribution if known."""
    values, masses = evaluation.distribution or (
        np.sort(evaluation.returns),
        np.ones(evaluation.episodes),
    )
    probabilities = masses.cumsum() / masses.sum()
    levels = np.geomspace(min_probability, 1, CDF_POINT_COUNT) * (1 - 1e-12)
    indices = np.unique(probabilities.searchsorted(levels))
    return (
        np.append(values[indices[0]], values[indices]),
        np.append(min_probability, probabilities[indices]),
    )


def plot_tails(comparison: Comparison) -> Figure:
    """Plot each policy's cumulative distribution of returns, with a panel for each condition."""
    conditions = comparison.conditions
    column_count = min(len(conditions), MAX_PANELS_PER_ROW)
    row_count = math.ceil(len(conditions) / column_count)
    panel_size = (3.6, 2.9) if column_count > 1 else (7.0, 3.6)
    figure, panels = style.create_panels(row_count, column_count, *panel_size)
    for unused_panel in panels.flat[len(conditions) :]:
        unused_panel.remove()
    for panel, condition in zip(panels.flat, conditions, strict=False):
        colors = style.assign_colors(condition.evaluations)
        for name, evaluation in condition.evaluations.items():
            resolution = max(0.5 / evaluation.episodes, MIN_PLOTTED_PROBABILITY)
            min_probability = min(resolution, evaluation.alpha / 2)
            points = _compute_cdf_points(evaluation, min_probability)
            panel.step(*points, where="post", color=colors[name], label=name)
            panel.plot(evaluation.cvar, evaluation.alpha, "D", color=colors[name], markersize=5)
        panel.axhspan(min_probability, evaluation.alpha, color="0.5", alpha=0.1, linewidth=0)
        style.set_log_scale(panel)
        panel.yaxis.set_major_formatter(style.format_percent_tick)
        panel.set(
            title=comparison.format_heading(condition), xlabel="Return", ylim=(min_probability, 1.1)
        )
    for panel in panels[:, 0]:
        panel.set_ylabel("Chance of this return or less")
    style.add_legend(figure)
    return figure


def plot_curves(comparison: Comparison) -> Figure:
    """Plot each metric and its interval against the level of the varied setting."""
    conditions = comparison.conditions
    is_numeric = all(type(condition.level) in (int, float) for condition in conditions)
    if is_numeric:
        conditions = sorted(conditions, key=lambda condition: condition.level)
    levels = [condition.level if is_numeric else str(condition.level) for condition in conditions]
    first_evaluation = next(iter(conditions[0].evaluations.values()))
    titles = {
        "mean": "Mean",
        "cvar": f"CVaR({first_evaluation.alpha:g})",
        "failure": "Chance of failure",
    }
    metrics = [metric for metric in titles if metric in first_evaluation.metric_names]
    figure, panels = style.create_panels(1, len(metrics), height=2.9)
    for panel, metric in zip(panels[0], metrics, strict=True):
        for name, color in style.assign_colors(conditions[0].evaluations).items():
            evaluations = [condition.evaluations[name] for condition in conditions]
            values = [getattr(evaluation, metric) for evaluation in evaluations]
            intervals = np.array(
                [evaluation.get_interval(metric) for evaluation in evaluations], float
            )
            panel.plot(levels, values, "o-", color=color, label=name, markersize=4)
            panel.fill_between(levels, *intervals.T, color=color, alpha=0.15, linewidth=0)
        panel.set(title=titles[metric], xlabel=comparison.key)
        if metric == "failure":
            panel.yaxis.set_major_formatter(PercentFormatter(1))
            panel.set_ylim(bottom=0)
    style.add_legend(figure)
    return figure


def _encode_png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()


def write_page(comparison: Comparison, path: Path | str) -> None:
    """Write a comparison's tables, verdicts and figures to a self-contained HTML file.

    Args:
        comparison: The result of `zoo.compare`.
        path: The file to create.

    Raises:
        FileExistsError: If `path` exists.
    """
    path = Path(path)
    files.check_not_exists(path)
    with matplotlib.rc_context(style.STYLE):
        images = {"tails": _encode_png(plot_tails(comparison))}
        if len(comparison.conditions) > 1:
            images["curves"] = _encode_png(plot_curves(comparison))
    templates = Environment(
        loader=PackageLoader("zoo.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    template = templates.get_template("comparison.html")
    files.write_text(path, template.render(comparison=comparison, images=images))

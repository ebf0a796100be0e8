"""The Matplotlib style and layout that all figures share."""

import math
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from zoo.arrays import Array

STYLE: Any = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,  # A $ in a label is literal text.
}
MAX_COLUMNS = 5
# Okabe and Ito's colors, which color-blind readers can distinguish.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#666666", "#8B4513")


def assign_colors[Label: Hashable](labels: Iterable[Label]) -> dict[Label, str]:
    """Map each distinct label to a color of `PALETTE`, in order of first occurrence."""
    distinct_labels = dict.fromkeys(labels)
    return {label: PALETTE[index % len(PALETTE)] for index, label in enumerate(distinct_labels)}


def create_panels(
    row_count: int, column_count: int, width: float = 3.6, height: float = 2.7
) -> tuple[Figure, Array]:
    """Return a figure and axes [row_count, column_count], each `width` by `height` inches."""
    size = (max(width * column_count, 5.5), height * row_count + 0.4)
    figure = Figure(size, layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False)


def create_wrapped_panels(
    row_count: int, column_count: int, width: float = 3.6, height: float = 2.7
) -> tuple[Figure, Array]:
    """Work like `create_panels`, but wrap more than `MAX_COLUMNS` columns into stacked blocks."""
    block_count = math.ceil(column_count / MAX_COLUMNS)
    columns_per_block = math.ceil(column_count / block_count)
    figure, grid = create_panels(row_count * block_count, columns_per_block, width, height)
    panels = np.hstack(np.split(grid, block_count))
    for unused_panel in panels[:, column_count:].flat:
        unused_panel.remove()
    return figure, panels[:, :column_count]


def add_legend(figure: Figure) -> None:
    """Add one legend below the figure, with each label of its panels once."""
    artists: dict[str, Artist] = {}
    for panel in figure.axes:
        for artist in (*panel.lines, *panel.patches):
            # Matplotlib's own filter would also omit a user's label that begins with an underscore.
            label = str(artist.get_label() or "")
            if not re.fullmatch(r"(_child\d+|_nolegend_)?", label):
                artists[label] = artist
    if artists:
        ncols = min(len(artists), int(figure.get_figwidth() / 1.7))
        figure.legend(artists.values(), artists.keys(), loc="outside lower center", ncols=ncols)


def set_log_scale(panel: Axes, axis_name: Literal["x", "y"] = "y") -> None:
    """Set a log scale with plain tick labels, since `STYLE` disables Matplotlib's mathtext ones."""
    getattr(panel, f"set_{axis_name}scale")("log")
    axis = getattr(panel, f"{axis_name}axis")
    low, high = axis.get_data_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def format_percent_tick(fraction: float, position: int | None) -> str:
    return f"{100 * fraction:g}%"


def save_figure(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100, metadata={"Software": None})

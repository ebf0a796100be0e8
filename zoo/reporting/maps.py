"""Heat maps of a two-dimensional environment: the variance from each state, and the visits."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from zoo.envs import puddle_world
from zoo.envs.grids import GOAL, NOISY, WALL, Grid
from zoo.reporting.results import Results
from zoo.reporting.style import create_panels
from zoo.simulation.source import build_task

MAX_PLOTTED_STEPS = 100  # A longer trajectory would cover the map.
# The column, the colormap and the label of each row of panels.
HEATMAPS = (
    ("variance", "OrRd", "variance from this start"),
    ("visits", "Purples", "visits in an episode"),
)


def _outline_square(panel: Axes, corner: tuple[float, float], side: float) -> None:
    panel.add_patch(Rectangle(corner, side, side, fill=False, edgecolor="#0072B2", linewidth=1))


def _draw_layout(panel: Axes, env: object, grid_size: int) -> None:
    """Draw the walls, the noisy regions and the goal of a `Grid` or of the puddle world."""
    if isinstance(env, Grid):
        for y, x in np.argwhere(env.cell_symbols == WALL):
            panel.add_patch(Rectangle((x, y), 1, 1, color="#444444", linewidth=0))
        for y, x in np.argwhere(env.cell_symbols == NOISY):
            _outline_square(panel, (x, y), 1)
        goal_y, goal_x = np.argwhere(env.cell_symbols == GOAL)[0] + 0.5
    else:
        low = grid_size * puddle_world.PUDDLE_LOW
        high = grid_size * puddle_world.PUDDLE_HIGH
        _outline_square(panel, (low, low), high - low)
        goal_x, goal_y = grid_size - 0.5, 0.5
    panel.text(goal_x, goal_y, "G", ha="center", va="center", weight="bold", color="#007A55")
    panel.set(xticks=[], yticks=[])


def plot_maps(results: Results, task: str) -> Figure:
    maps = results.read_table("maps")
    maps = maps[maps["task"] == task]
    trajectories = results.read_table("paths")
    trajectories = trajectories[trajectories["task"] == task]
    env = build_task(results.envs[task]).bare_env
    rows = list(dict.fromkeys(maps["row"]))
    averages = maps.groupby(["row", "y", "x"])[["variance", "visits"]].mean()
    figure, panels = create_panels(2, len(rows), 2.2, 2.1)
    for heatmap_panels, (column, colormap, label) in zip(panels, HEATMAPS, strict=True):
        vmax = averages[column].quantile(0.97)
        for panel, row in zip(heatmap_panels, rows, strict=True):
            grid = averages[column].loc[row].unstack()
            extent = (0, grid.shape[1], grid.shape[0], 0)
            image = panel.imshow(grid, cmap=colormaps[colormap], vmin=0, vmax=vmax, extent=extent)
            _draw_layout(panel, env, len(grid))
        figure.colorbar(image, ax=heatmap_panels, label=label, shrink=0.85, extend="max")
    for variance_panel, visits_panel, row in zip(*panels, rows, strict=True):
        variance_panel.set_title(row)
        for _, trajectory in trajectories[trajectories["row"] == row].groupby("episode"):
            x, y = trajectory["x"][:MAX_PLOTTED_STEPS], trajectory["y"][:MAX_PLOTTED_STEPS]
            visits_panel.plot(x, y, color="#D55E00", linewidth=0.8, alpha=0.8)
            visits_panel.plot(x.iloc[0], y.iloc[0], "o", color="#D55E00", markersize=3)
    return figure

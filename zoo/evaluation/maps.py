"""Maps of a two-dimensional environment: a policy's visits, and the variance from each start."""

import numpy as np
import pandas as pd

from zoo.arrays import Array
from zoo.envs.grids import Grid
from zoo.envs.puddle_world import PuddleWorld
from zoo.evaluation.adapters import Observations
from zoo.evaluation.result import Evaluation
from zoo.simulation.source import DataSource

BIN_COUNT = 10  # along each axis of the puddle world
TRAJECTORY_COUNT = 6


class PositionRecorder:
    """A `StepCallback` that records positions: (x, y) in cells, with y increasing downward."""

    def __init__(self, env: Grid | PuddleWorld) -> None:
        self._env = env
        self._shape = env.cell_symbols.shape if isinstance(env, Grid) else (BIN_COUNT, BIN_COUNT)
        self._steps: list[tuple[Array, Observations]] = []

    @classmethod
    def from_source(cls, source: DataSource) -> PositionRecorder | None:
        """Return a recorder for `source`, or None unless it is a grid or the puddle world."""
        env = None if source.is_dataset else source.bare_env
        return cls(env) if isinstance(env, Grid | PuddleWorld) else None

    def __call__(self, episodes: Array, observations: Observations, returns: Array) -> None:
        self._steps.append((episodes, observations))

    def _to_positions(self, observations: Array) -> Array:
        if isinstance(self._env, Grid):
            return np.asarray(self._env.cells[observations, ::-1] + 0.5)
        return np.column_stack(
            [BIN_COUNT * observations[:, 0], BIN_COUNT * (1 - observations[:, 1])]
        )

    def _to_cell_indices(self, positions: Array) -> Array:
        x, y = np.minimum(positions.astype(int), np.array(self._shape[::-1]) - 1).T
        return np.asarray(y * self._shape[1] + x)

    def build_tables(self, evaluation: Evaluation) -> dict[str, pd.DataFrame]:
        """Return the tables `maps`, with a row for each cell, and `paths` of the first episodes."""
        episodes, observations = map(np.concatenate, zip(*self._steps, strict=True))
        positions = self._to_positions(observations)
        cells = self._to_cell_indices(positions)
        cell_count = self._shape[0] * self._shape[1]
        if isinstance(self._env, Grid) and evaluation.moments:
            states = np.arange(len(self._env.cells))
            state_cells = self._to_cell_indices(self._to_positions(states))
            variance = pd.Series(evaluation.moments.state_variance, state_cells)
        else:
            start_cells = cells[np.unique(episodes, return_index=True)[1]]
            variance = pd.Series(evaluation.returns).groupby(start_cells).var()
        y, x = np.divmod(np.arange(cell_count), self._shape[1])
        visits = np.bincount(cells, minlength=cell_count) / evaluation.episodes
        rows = episodes < TRAJECTORY_COUNT
        return {
            "maps": pd.DataFrame(
                {"x": x, "y": y, "visits": visits, "variance": variance.reindex(range(cell_count))}
            ),
            "paths": pd.DataFrame(
                {"episode": episodes[rows], "x": positions[rows, 0], "y": positions[rows, 1]}
            ),
        }

"""The grid worlds of Jain et al. 2021, whose shortest paths cross cells with noisy rewards."""

from collections.abc import Iterator

import numpy as np

from zoo.arrays import Array
from zoo.envs.finite import FiniteEnv
from zoo.envs.table import Outcome, Table

WALL, NOISY, GOAL, FREE, AGENT = "#~G.A"
COLORS = {
    WALL: (60, 60, 70),
    NOISY: (160, 205, 240),
    GOAL: (70, 170, 90),
    FREE: (250, 250, 250),
    AGENT: (220, 70, 50),
}
ORTHOGONAL_MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
DIAGONAL_MOVES = ((-1, 1), (1, 1), (1, -1), (-1, -1))


class Grid(FiniteEnv):
    """A grid world whose states are the non-wall cells in row-major order.

    An episode starts in any cell except the goal, with equal probability.

    Args:
        slip: The probability of moving to a random free neighbor instead of the chosen one.
        noise: The standard deviation of the reward for a step from a noisy cell.
        goal_reward: The reward for reaching the goal, which terminates the episode.
        render_mode: `"rgb_array"` or None.
    """

    layout: tuple[str, ...]
    moves: tuple[tuple[int, int], ...]
    scored_greedily = True

    def __init__(
        self,
        slip: float = 0.2,
        noise: float = 8.0,
        goal_reward: float = 50.0,
        render_mode: str | None = None,
    ) -> None:
        if not 0 <= slip <= 1:
            raise ValueError(f"slip is a probability, not {slip}")
        if noise < 0:
            raise ValueError(f"noise is a standard deviation, not {noise}")
        self.cell_symbols = np.array([list(row) for row in self.layout])
        self.cells = np.argwhere(self.cell_symbols != WALL)
        state_by_cell = {(row, column): state for state, (row, column) in enumerate(self.cells)}

        def list_outcomes(cell: tuple[int, int], action: int) -> Iterator[Outcome]:
            if self.cell_symbols[cell] == GOAL:
                yield Outcome(1, cell, 0, terminal=True)
                return
            neighbors = [(cell[0] + down, cell[1] + right) for down, right in self.moves]
            free_neighbors = [neighbor for neighbor in neighbors if neighbor in state_by_cell]
            probabilities = {
                neighbors[action] if neighbors[action] in free_neighbors else cell: 1 - slip
            }
            for neighbor in free_neighbors:
                probabilities[neighbor] = probabilities.get(neighbor, 0) + slip / len(
                    free_neighbors
                )
            for target, probability in probabilities.items():
                is_goal = self.cell_symbols[target] == GOAL
                reward_std = noise * (self.cell_symbols[cell] == NOISY)
                yield Outcome(probability, target, goal_reward * is_goal, is_goal, reward_std)

        start = {
            cell: (self.cell_symbols[cell] != GOAL) / (len(state_by_cell) - 1)
            for cell in state_by_cell
        }
        table = Table.explore(start, len(self.moves), list_outcomes, state_by_cell.__getitem__)
        super().__init__(table, 0.99, render_mode)

    def render_frame(self) -> Array:
        symbols = self.cell_symbols.copy()
        symbols[tuple(self.cells[self.state])] = AGENT
        image = np.array([[COLORS[symbol] for symbol in row] for row in symbols], np.uint8)
        return image.repeat(32, axis=0).repeat(32, axis=1)


class FourRooms(Grid):
    """Four connected rooms, with four actions. See `Grid` for the parameters."""

    behavior_version = 1
    moves = ORTHOGONAL_MOVES
    layout = (
        "#############",
        "#.....#.....#",
        "#...~~#~~...#",
        "#..~~~~~~~..#",
        "#...~~#~~...#",
        "#.....#.....#",
        "##.####.....#",
        "#.....###G###",
        "#.....#.....#",
        "#.....#.....#",
        "#...........#",
        "#.....#.....#",
        "#############",
    )


class PuddleGrid(Grid):
    """One room with a noisy center, with eight actions. See `Grid` for the parameters."""

    behavior_version = 1
    moves = ORTHOGONAL_MOVES + DIAGONAL_MOVES
    layout = (
        "############",
        "#.........G#",
        "#..........#",
        "#..........#",
        "#...~~~~...#",
        "#...~~~~...#",
        "#...~~~~...#",
        "#...~~~~...#",
        "#..........#",
        "#..........#",
        "#..........#",
        "############",
    )

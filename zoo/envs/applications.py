"""Small decision problems that are exactly solvable, with a finite horizon and integer rewards.

The observation is the whole state as a float vector, with the time first. Discharging a sick
patient, a breakdown and a default each report a cost of 1.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from zoo.envs.finite import FiniteEnv
from zoo.envs.table import Outcome, Table

State = tuple[int, ...]
OutcomeFunction = Callable[[State, int], Iterable[Outcome]]


class Application(FiniteEnv):
    """An undiscounted finite environment with one initial state."""

    def __init__(
        self,
        initial_state: State,
        action_count: int,
        list_outcomes: OutcomeFunction,
        render_mode: str | None,
    ) -> None:
        table = Table.explore(
            {initial_state: 1},
            action_count,
            list_outcomes,
            lambda state: np.array(state, np.float32),
        )
        super().__init__(table, 1.0, render_mode)


def _add_horizon(horizon: int, list_outcomes: OutcomeFunction) -> OutcomeFunction:
    """Wrap `list_outcomes` so that the episode terminates after `horizon` steps."""
    if horizon < 1 or horizon % 1:
        raise ValueError(f"horizon must be a positive integer, not {horizon}")

    def list_limited_outcomes(state: State, action: int) -> Iterator[Outcome]:
        for outcome in list_outcomes(state, action):
            is_last_step = state[0] + 1 == horizon
            yield outcome._replace(state=state, terminal=True) if is_last_step else outcome

    return list_limited_outcomes


class Diagnosis(Application):
    """Test (action 0), treat (1) or discharge (2) a patient who may be sick.

    The state is the number of tests so far, and the positive minus the negative results.

    Args:
        prevalence: The prior probability that the patient is sick, in (0, 1).
        accuracy: The probability that a test is correct, in (0, 1).
        test_cost: The reward that each test subtracts.
        max_tests: The number of tests after which action 0 treats the patient.
        treat_sick: The final reward for treating a sick patient.
        treat_healthy: The final reward for treating a healthy patient.
        discharge_sick: The final reward for discharging a sick patient.
        discharge_healthy: The final reward for discharging a healthy patient.
        render_mode: `"rgb_array"` or None.
    """

    behavior_version = 1

    def __init__(
        self,
        prevalence: float = 0.3,
        accuracy: float = 0.85,
        test_cost: float = 2,
        max_tests: int = 10,
        treat_sick: float = 20,
        treat_healthy: float = -20,
        discharge_sick: float = -60,
        discharge_healthy: float = 20,
        render_mode: str | None = None,
    ) -> None:
        if not (0 < prevalence < 1 and 0 < accuracy < 1):
            raise ValueError("prevalence and accuracy must lie strictly between 0 and 1")

        def list_outcomes(state: State, action: int) -> Iterator[Outcome]:
            test_count, positive_margin = state
            odds = prevalence / (1 - prevalence) * (accuracy / (1 - accuracy)) ** positive_margin
            sick_probability = odds / (1 + odds)
            if action == 0 and test_count < max_tests:
                positive_probability = sick_probability * accuracy + (1 - sick_probability) * (
                    1 - accuracy
                )
                yield Outcome(
                    positive_probability, (test_count + 1, positive_margin + 1), -test_cost
                )
                yield Outcome(
                    1 - positive_probability, (test_count + 1, positive_margin - 1), -test_cost
                )
            else:
                is_treated = action != 2
                reward = treat_sick if is_treated else discharge_sick
                yield Outcome(sick_probability, state, reward, True, cost=float(not is_treated))
                yield Outcome(
                    1 - sick_probability,
                    state,
                    treat_healthy if is_treated else discharge_healthy,
                    True,
                )

        super().__init__((0, 0), 3, list_outcomes, render_mode)


class Maintenance(Application):
    """Run (action 0) or service (1) a machine that wears. The state is the time and the wear.

    Args:
        horizon: The number of steps of an episode.
        breakdown: The probability of a breakdown in one running step, for each level of wear. A
            breakdown or a service resets the wear to 0.
        wear_chance: The probability that a running step increases the wear by 1.
        output: The reward of a running step without a breakdown.
        service_cost: The reward that a service subtracts.
        breakdown_cost: The reward that a breakdown subtracts.
        render_mode: `"rgb_array"` or None.
    """

    behavior_version = 1

    def __init__(
        self,
        horizon: int = 20,
        breakdown: Sequence[float] = (0, 0.002, 0.005, 0.01, 0.02, 0.05),
        wear_chance: float = 0.5,
        output: float = 3,
        service_cost: float = 2,
        breakdown_cost: float = 40,
        render_mode: str | None = None,
    ) -> None:
        def list_outcomes(state: State, action: int) -> Iterator[Outcome]:
            time, wear = state
            if action == 1:
                yield Outcome(1, (time + 1, 0), -service_cost)
                return
            survival_probability = 1 - breakdown[wear]
            next_wear = min(wear + 1, len(breakdown) - 1)
            yield Outcome(breakdown[wear], (time + 1, 0), -breakdown_cost, cost=1)
            yield Outcome(survival_probability * wear_chance, (time + 1, next_wear), output)
            yield Outcome(survival_probability * (1 - wear_chance), (time + 1, wear), output)

        super().__init__((0, 0), 2, _add_horizon(horizon, list_outcomes), render_mode)


class Portfolio(Application):
    """Hold cash (action 0) or buy a bond (1) that pays or defaults three steps later.

    The state is the time, the market (0 calm, 1 stressed), and three bond positions in order of
    maturity (0 empty, 1 bought in a calm market, 2 bought in a stressed one).

    Args:
        horizon: The number of steps of an episode.
        switch: The probability that the market changes in one step.
        default_calm: The default probability of a bond bought in a calm market.
        default_stressed: The default probability of a bond bought in a stressed market.
        coupon: The reward of a bond that pays.
        default_cost: The reward that a default subtracts.
        render_mode: `"rgb_array"` or None.
    """

    behavior_version = 1

    def __init__(
        self,
        horizon: int = 20,
        switch: float = 0.2,
        default_calm: float = 0.01,
        default_stressed: float = 0.15,
        coupon: float = 4,
        default_cost: float = 20,
        render_mode: str | None = None,
    ) -> None:
        def list_outcomes(state: State, action: int) -> Iterator[Outcome]:
            time, market, due_bond, *later_bonds = state
            new_bond = 1 + market if action == 1 and time + 3 < horizon else 0
            default_probability = (0, default_calm, default_stressed)[due_bond]
            for market_probability, next_market in ((1 - switch, market), (switch, 1 - market)):
                next_state = (time + 1, next_market, *later_bonds, new_bond)
                yield Outcome(
                    market_probability * (1 - default_probability),
                    next_state,
                    coupon if due_bond else 0,
                )
                yield Outcome(
                    market_probability * default_probability, next_state, -default_cost, cost=1
                )

        super().__init__((0, 0, 0, 0, 0), 2, _add_horizon(horizon, list_outcomes), render_mode)


class TwoFlips(Application):
    """The smallest environment whose CVaR-optimal policy needs memory.

    The first step pays 0 or 2. In the second, action 0 pays 1, and action 1 pays 0 or 3.
    """

    behavior_version = 1

    def __init__(self, render_mode: str | None = None) -> None:
        def list_outcomes(state: State, action: int) -> list[Outcome]:
            rewards = (0, 2) if state == (0,) else (0, 3) if action else (1, 1)
            return [Outcome(0.5, (1,), reward) for reward in rewards]

        super().__init__((0,), 2, _add_horizon(2, list_outcomes), render_mode)

"""`zoo.solve`: the optimal policy of a finite environment for a named objective."""

from dataclasses import dataclass, field, fields
from typing import Any

from zoo import risk
from zoo.arrays import Array
from zoo.envs.table import Table
from zoo.errors import InputError
from zoo.exact import constrained, events, planner, tail
from zoo.exact.distribution import PolicyFunction, propagate_mass, return_distribution
from zoo.exact.moments import moments
from zoo.simulation.source import TaskLike, build_task
from zoo.simulation.task import Task

PER_STEP_PREFIX = "per-step:"


@dataclass(frozen=True)
class Solution:
    """An optimal policy with its exact metrics.

    Attributes:
        objective: The objective that was maximized, including any constraint.
        gamma: The discount factor of the return.
        value: The objective's value for this policy, in the units of the return.
        mean: The mean of the return.
        variance: The variance of the return.
        policy: Action probabilities of shape [S, A]. For `cvar:ALPHA`, a function of the states
            and the rewards so far. With `max_failure`, a mixture of two time-dependent policies.
        table: The environment's transition table.
        failure: The probability of failure, or None if it is undefined or cannot be computed.
    """

    objective: str
    gamma: float
    value: float
    mean: float
    variance: float
    policy: Array | PolicyFunction | constrained.Mixture = field(repr=False)
    table: Table = field(repr=False)
    failure: float | None = None

    def summary(self) -> dict[str, Any]:
        """Return every attribute except `policy` and `table`, by name."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.repr}

    def cvar(self, alpha: float) -> float:
        """Compute the exact CVaR of this policy's return.

        Args:
            alpha: The probability mass of the lower tail, in (0, 1].

        Returns:
            The CVaR, or NaN if the distribution cannot be enumerated: with a discount, with noisy
            rewards, or for a mixture.
        """
        if (
            self.gamma != 1
            or self.table.noise.any()
            or isinstance(self.policy, constrained.Mixture)
        ):
            return float("nan")
        return float(risk.CVaR(alpha)(*return_distribution(self.table, self.policy)))


def solve(
    task: TaskLike,
    objective: str = "mean",
    gamma: float | None = None,
    max_failure: float | None = None,
) -> Solution:
    """Compute the optimal policy of a finite environment, ignoring its time limit.

    Args:
        task: A `Task`, or anything that builds one, such as `"zoo/FourRooms-v0"`. It must have a
            transition table.
        objective: `mean`; `mean-variance:PSI`, greedy in Q - psi sigma; `cvar:ALPHA`, of the whole
            return; or `per-step:MEASURE`, greedy in a measure of the remaining return. The last two
            need a `gamma` of 1, a finite horizon and integer rewards.
        gamma: The discount factor, in [0, 1]. The default is the environment's own, or else 0.99.
        max_failure: An upper bound on the probability of failure, under which the mean is
            maximized. This case respects the time limit, since the probability depends on it.

    Returns:
        The policy, with the exact value, mean and variance of its return.
    """
    task = build_task(task)
    measure = risk.parse(objective.removeprefix(PER_STEP_PREFIX))
    table = task.table
    if table is None:
        raise InputError(f"{task.name} has no transition table, so it cannot be solved exactly")
    gamma = (task.gamma or 0.99) if gamma is None else gamma
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma must be in [0, 1], not {gamma}")

    is_per_step = objective.startswith(PER_STEP_PREFIX)
    failures = events.mark_failures(table, task.failure_rule)
    if max_failure is not None:
        if is_per_step or not isinstance(measure, risk.Mean):
            raise InputError(f"max_failure is solved for the mean only, not for '{objective}'")
        return _solve_constrained(task, table, failures, gamma, max_failure)
    if isinstance(measure, risk.Mean | risk.MeanVariance) and not is_per_step:
        psi = measure.beta if isinstance(measure, risk.MeanVariance) else 0
        if psi:
            probabilities = planner.maximize_penalized_mean(table, gamma, psi)
        else:
            probabilities = planner.maximize_mean(table, gamma)
        policy_moments = moments(table, probabilities, gamma)
        mean = policy_moments.mean
        variance = policy_moments.variance
        failure = None
        if failures is not None and task.horizon:
            failure = events.event_probability(table, probabilities, failures, task.horizon)
        value = mean - psi * variance
        return Solution(objective, gamma, value, mean, variance, probabilities, table, failure)

    if gamma != 1:
        raise InputError(
            f"'{objective}' is solved for undiscounted environments only; gamma is {gamma}"
        )
    policy: Array | PolicyFunction
    if is_per_step:
        policy = tail.maximize_per_step_risk(table, measure)
    elif isinstance(measure, risk.CVaR):
        policy = tail.maximize_static_cvar(table, measure.alpha)
    else:
        raise InputError(
            f"no exact optimum is known for '{objective}'; try {PER_STEP_PREFIX}{objective}"
        )
    result = propagate_mass(table, policy, failures=failures)
    value = float(measure(result.returns, result.masses))
    mean = float(risk.mean(result.returns, result.masses))
    variance = float(risk.variance(result.returns, result.masses))
    failure = None if failures is None else result.failure
    return Solution(objective, gamma, value, mean, variance, policy, table, failure)


def _solve_constrained(
    task: Task, table: Table, failures: Array | None, gamma: float, max_failure: float
) -> Solution:
    if not 0 <= max_failure <= 1:
        raise InputError(f"max_failure must be a probability in [0, 1], not {max_failure}")
    if failures is None:
        raise InputError(
            f"max_failure needs failures that the table of {task.name} shows: give its outcomes "
            "a cost, or set failure=terminated"
        )
    if task.horizon is None:
        raise InputError(f"max_failure needs a horizon; give {task.name} env.max_episode_steps")
    mixture = constrained.maximize_constrained_mean(
        table, failures, max_failure, gamma, task.horizon
    )
    mean = mixture.average_metric("mean")
    variance = max(mixture.average_metric("second_moment") - mean**2, 0.0)
    failure = mixture.average_metric("failure")
    objective = f"mean, failure<={max_failure:g}"
    return Solution(objective, gamma, mean, mean, variance, mixture, table, failure)

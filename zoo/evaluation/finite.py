"""The exact metrics of a policy on a finite environment."""

from dataclasses import dataclass

from zoo.arrays import Array
from zoo.envs.table import Table
from zoo.evaluation.adapters import PolicyLike, is_greedy
from zoo.evaluation.config import EvaluationConfig
from zoo.evaluation.episodes import build_endless_error
from zoo.evaluation.tabulated import TabulatedPolicy
from zoo.exact import events
from zoo.exact.distribution import Controller, TooManyAtomsError, propagate_mass
from zoo.exact.moments import Moments, moments
from zoo.policy.base import Policy
from zoo.simulation.task import Task

type ExactDistribution = tuple[Array, Array]  # the possible returns, and their probabilities
NEGLIGIBLE_PROBABILITY = 1e-9


@dataclass
class ExactMetrics:
    """The solved metrics of a policy. One that could not be solved is None."""

    moments: Moments | None = None
    distribution: ExactDistribution | None = None
    failure: float | None = None
    cost: float | None = None
    unfinished: float = 0.0  # the probability that an episode has not terminated at the horizon


def tabulate_policy(policy: Policy, table: Table, deterministic: bool) -> Array:
    """Return the action probabilities [S, A] of `policy` under its initial memory."""
    return TabulatedPolicy(policy, table, deterministic).get_state_probabilities()


def solve_policy(policy: PolicyLike, task: Task, config: EvaluationConfig) -> ExactMetrics:
    """Solve every metric that can be solved. `config` must already hold the defaults of `task`."""
    metrics = _solve_within_horizon(policy, task, config)
    if config.get_max_steps(task) and metrics.unfinished > NEGLIGIBLE_PROBABILITY:
        metrics.failure = None  # an episode that `max_steps` truncates may still fail
    return metrics


def _solve_within_horizon(policy: PolicyLike, task: Task, config: EvaluationConfig) -> ExactMetrics:
    table = task.table
    metrics = ExactMetrics()
    if table is None or not isinstance(policy, Policy) or config.fixed_start or not config.exact:
        return metrics
    tabulated = TabulatedPolicy.from_policy(policy, table, is_greedy(policy, config.deterministic))
    if tabulated is None:
        return metrics
    horizon = config.get_horizon(task)
    rule = task.failure_rule
    failures = events.mark_failures(table, rule)
    actor: Array | Controller
    if policy.has_memory:
        initial_memory = policy.initial_memory(1)[0]
        actor = Controller(initial_memory, tabulated.get_probabilities, policy.remember)
    else:
        actor = tabulated.get_state_probabilities()
        if not task.horizon or config.get_max_steps(task):
            metrics.unfinished = 1 - events.event_probability(table, actor, table.terminal, horizon)
            _check_episodes_end(task, config, metrics.unfinished)
        metrics.moments = moments(table, actor, config.discount, horizon=horizon)
        if failures is not None:
            metrics.failure = events.event_probability(table, actor, failures, horizon)
        if table.cost is not None:
            metrics.cost = events.expected_sum(table, actor, table.cost, horizon)
    if config.discount != 1:
        return metrics
    try:
        outcomes = propagate_mass(table, actor, horizon, failures)
    except TooManyAtomsError:
        return metrics
    metrics.distribution = outcomes.returns, outcomes.masses
    metrics.unfinished = outcomes.unfinished
    _check_episodes_end(task, config, metrics.unfinished)
    metrics.cost = None if table.cost is None else outcomes.cost
    if failures is not None:
        metrics.failure = outcomes.failure
    elif rule and rule.kind == "return_below":
        metrics.failure = float(outcomes.masses[outcomes.returns < rule.level].sum())
    return metrics


def _check_episodes_end(
    task: Task, config: EvaluationConfig, unfinished_probability: float
) -> None:
    if unfinished_probability > NEGLIGIBLE_PROBABILITY and not (task.horizon or config.max_steps):
        raise build_endless_error(task)

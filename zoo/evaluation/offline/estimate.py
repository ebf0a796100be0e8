"""`zoo.evaluate` on a dataset."""

import math
from dataclasses import replace

import numpy as np

from zoo.datasets.dataset import OfflineDataset
from zoo.errors import InputError
from zoo.evaluation.adapters import PolicyAdapter, PolicyLike, build_adapter
from zoo.evaluation.config import EvaluationConfig
from zoo.evaluation.episodes import EpisodeResults
from zoo.evaluation.offline import censoring, coverage, influence, markov
from zoo.evaluation.offline.dependence import find_dependence
from zoo.evaluation.offline.initial_states import RECENT_FRACTION, find_recent_starts
from zoo.evaluation.offline.inputs import get_policy_spaces, get_step_budget, select_episodes
from zoo.evaluation.offline.metrics import Allowances, estimate_metrics
from zoo.evaluation.offline.model import TransitionModel
from zoo.evaluation.offline.regression import FOLD_COUNT
from zoo.evaluation.offline.result import Estimate
from zoo.evaluation.offline.rollouts import ModelRollout, run_rollout
from zoo.evaluation.offline.steps import TransitionTable
from zoo.evaluation.result import Evaluation, flatten_metrics, format_tail_note
from zoo.evaluation.sampled import build_evaluation, check_tail
from zoo.seeding import Purpose, create_generator
from zoo.simulation.random_streams import seed_global_generators
from zoo.stats.intervals import MIN_EPISODES
from zoo.stats.unobserved import unobserved_probability

# The number of episodes that are run on the model, as far as the step budget allows.
MODEL_EPISODES_PER_LOGGED = 10
MIN_MODEL_EPISODES = 20_000
# The step budgets of a batched policy, and of one that runs one episode at a time.
MAX_BATCHED_STEPS = 2_000_000
MAX_SEQUENTIAL_STEPS = 50_000


def estimate_policy(
    policy: PolicyLike, source: OfflineDataset, config: EvaluationConfig, unseen: bool = False
) -> Estimate:
    """Estimate a policy's metrics from the episodes of a dataset that it was not trained on.

    Args:
        policy: A result of `load_policy_like`.
        source: The dataset.
        config: Only its `alpha`, `gamma`, `seed` and `deterministic` are used.
        unseen: Whether the caller guarantees that training saw no episode of `source`.

    Returns:
        The estimate, which has a `reason` instead of metrics if a check rejects the dataset.
    """
    observation_space, action_space = get_policy_spaces(policy, source)
    logged = evaluate_logging_policy(source, config)
    rng = create_generator(config.seed, Purpose.EVALUATION)
    dataset, notes = select_episodes(policy, source, unseen, rng)
    check_tail(config.alpha, max(dataset.episodes, MIN_EPISODES), "log")
    adapter = build_adapter(policy, action_space, None, config.deterministic, rng)
    estimate = Estimate(
        log=source.name,
        alpha=config.alpha,
        gamma=logged.gamma,
        deterministic=adapter.deterministic,
        episodes=dataset.episodes,
        logged=logged,
        returns=np.zeros(0),
        notes=notes,
    )
    if dataset.episodes < MIN_EPISODES:
        reason = f"An estimate takes at least {MIN_EPISODES} logged episodes."
        return replace(estimate, reason=reason)
    with seed_global_generators(int(rng.integers(2**32))):
        table = TransitionTable.from_dataset(dataset, observation_space)
        truncation_declared = censoring.declares_truncation(source)
        return _complete_estimate(estimate, adapter, table, rng, truncation_declared)


def _complete_estimate(
    estimate: Estimate,
    adapter: PolicyAdapter,
    table: TransitionTable,
    rng: np.random.Generator,
    truncation_declared: bool,
) -> Estimate:
    """Return `estimate` with its metrics, or with the reason of the first check that fails."""
    if reason := censoring.find_informative_censoring(table):
        return replace(estimate, reason=reason)
    if reason := markov.detect_hidden_state(table, rng):
        # Drift and confounding also correlate an episode's rewards, and have their own remedies.
        cause = find_dependence(table, np.ones(len(table.states)), rng)
        return replace(estimate, reason=cause or reason)
    model = TransitionModel(table, rng)
    rollouts = _run_rollouts(adapter, model, estimate.gamma)
    uncovered_fraction, reason = coverage.measure_departure(table, rollouts, rng)
    if reason:
        return replace(estimate, reason=reason)
    effective_episodes = influence.count_effective_episodes(rollouts, estimate.episodes)
    if effective_episodes < MIN_EPISODES:
        reason = (
            f"The logged steps that are like the policy's are worth {effective_episodes:.2g} "
            f"episodes, and an estimate takes at least {MIN_EPISODES}."
        )
        return replace(estimate, reason=reason)
    if reason := find_dependence(table, influence.weigh_rows(model, rollouts), rng):
        return replace(estimate, reason=reason)
    lost_fraction = censoring.estimate_lost_fraction(table.dataset, effective_episodes)
    unknown_fraction = min(uncovered_fraction + lost_fraction, 1)
    allowances = Allowances(
        effective_episodes=effective_episodes,
        unknown_return_fraction=uncovered_fraction if truncation_declared else unknown_fraction,
        unknown_cost_fraction=unknown_fraction,
        is_recent=find_recent_starts(table, rollouts),
    )
    notes = _write_notes(
        table, estimate.alpha, allowances, uncovered_fraction, lost_fraction, truncation_declared
    )
    return replace(
        estimate,
        **flatten_metrics(estimate_metrics(model, rollouts, estimate.logged, allowances)),
        effective_episodes=effective_episodes,
        returns=np.concatenate([rollout.returns for rollout in rollouts]),
        notes=estimate.notes + notes,
    )


def _write_notes(
    table: TransitionTable,
    alpha: float,
    allowances: Allowances,
    uncovered_fraction: float,
    lost_fraction: float,
    truncation_declared: bool,
) -> list[str]:
    """State what the estimate assumes, and what its intervals allow for."""
    dataset = table.dataset
    notes = []
    if uncovered_fraction:
        notes.append(
            f"{100 * uncovered_fraction:.2g}% of the policy's episodes leave what the log covers, "
            "so each interval allows for their being as bad or as good as any other."
        )
    if lost_fraction and not truncation_declared:
        notes.append(
            "Episodes end early without being marked as truncated, so the log may have lost their "
            f"last step. Each interval allows for any known outcome in {lost_fraction:.1%} of the "
            "policy's episodes; set log.ends=truncated if no step was lost."
        )
    elif lost_fraction and dataset.costs is not None:
        notes.append(
            "A truncated episode may have been about to fail, so the intervals of failure and "
            f"cost allow for any known outcome in {lost_fraction:.1%} of the policy's episodes."
        )
    if allowances.is_recent is not None:
        notes.append(
            "The initial observations shift over time. The estimates are for those of the whole "
            f"log, and each interval also covers those of its latest {RECENT_FRACTION:.0%}."
        )
    if not dataset.terminated[dataset.lengths == table.horizon].all():
        notes.append(f"The figures are for the first {table.horizon} steps, where the log ends.")
    if tail_note := format_tail_note(dataset.episodes, alpha):
        notes.append(tail_note)
    effective_episodes = allowances.effective_episodes
    return [
        *notes,
        f"For this policy, the episodes are worth about {effective_episodes:.0f} of its own. An "
        "outcome that they do not show may have a probability of up to "
        f"{100 * unobserved_probability(effective_episodes):.2g}%, which the intervals assign to "
        "the worst and the best total known.",
        "The estimate assumes that the observations hold all that matters of the past, and all "
        "that the logging policy acted on.",
    ]


def _run_rollouts(
    adapter: PolicyAdapter, model: TransitionModel, gamma: float
) -> list[ModelRollout]:
    """Run the same number of episodes on each member of `model`."""
    dataset = model.table.dataset
    step_budget = MAX_SEQUENTIAL_STEPS
    if adapter.is_batched:
        step_budget = get_step_budget(MAX_BATCHED_STEPS, dataset)
    max_episodes = step_budget / dataset.lengths.mean()
    target_episodes = max(MODEL_EPISODES_PER_LOGGED * dataset.episodes, MIN_MODEL_EPISODES)
    episode_count = max(math.ceil(min(target_episodes, max_episodes) / FOLD_COUNT), MIN_EPISODES)
    return [
        run_rollout(adapter, model, member, episode_count, gamma) for member in range(FOLD_COUNT)
    ]


def evaluate_logging_policy(source: OfflineDataset, config: EvaluationConfig) -> Evaluation:
    """Compute the metrics of the policy that generated `source`, from all of its episodes."""
    dataset = source.log
    gamma = 1.0 if config.gamma is None else config.gamma
    if dataset.episodes < 2:
        raise InputError(f"{source.name} holds one episode, and metrics require at least 2")
    first_rows = dataset.starts[:-1]
    returns = dataset.returns
    if gamma != 1:
        step_indices = np.arange(len(dataset.rewards)) - np.repeat(first_rows, dataset.lengths)
        returns = np.add.reduceat(gamma**step_indices * dataset.rewards, first_rows)
    costs = failed = None
    if dataset.costs is not None:
        costs = np.add.reduceat(dataset.costs, first_rows, dtype=float)
        # A cost in every step is a price, and marks no failure.
        if source.failure == "cost" or (source.failure is None and not dataset.costs.all()):
            failed = np.maximum.reduceat(dataset.costs, first_rows) > 0
    episodes = EpisodeResults(
        returns=returns,
        terminated=dataset.terminated,
        cut_off=np.zeros(dataset.episodes, bool),
        costs=costs,
        failed=failed,
        deterministic=False,
    )
    return build_evaluation(
        episodes,
        config.alpha,
        env=source.name,
        gamma=gamma,
        failure_rule=None if failed is None else "cost",
        max_steps=None,
        return_range=source.return_range,
        cost_range=source.cost_range,
    )

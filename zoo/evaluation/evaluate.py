"""`zoo.evaluate`: the metrics of a policy on an environment, or their estimates from a dataset."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from zoo.arrays import Array
from zoo.datasets.dataset import OfflineDataset
from zoo.errors import InputError
from zoo.evaluation.adapters import PolicyLike
from zoo.evaluation.config import EvaluationConfig, get_default_episodes
from zoo.evaluation.episodes import EpisodeResults, StepCallback, run_episodes, select_metrics
from zoo.evaluation.finite import solve_policy
from zoo.evaluation.loading import check_spaces, load_policy_like, resolve_task_or_dataset
from zoo.evaluation.result import Evaluation
from zoo.evaluation.sampled import build_evaluation, check_tail
from zoo.policy.adapted import adapt_policy
from zoo.policy.base import Policy, Risk
from zoo.policy.trust import Trust
from zoo.seeding import Purpose
from zoo.simulation.source import DataSource, TaskLike
from zoo.simulation.task import Task

if TYPE_CHECKING:
    from zoo.evaluation.offline.result import Estimate

logger = logging.getLogger(__name__)


def evaluate(
    policy: object,
    env: TaskLike | None = None,
    *,
    log: TaskLike | None = None,
    unseen: bool = False,
    risk: Risk = None,
    action_noise: float | Sequence[float] | None = None,
    failure: str | None = None,
    return_range: Sequence[float | None] | None = None,
    cost_range: Sequence[float | None] | None = None,
    threads: int | None = None,
    trusted: Trust = False,
    **protocol: object,
) -> Evaluation | Estimate:
    """Compute the mean, variance, VaR and CVaR of a policy's return, its failure rate and its cost.

    Args:
        policy: A `Policy`, its directory, a `models:/` URI, a function of one observation, an
            object with `predict`, or `my_module:name` of one of those.
        env: The environment or a dataset. By default, the one that the policy was trained on.
        log: A dataset, in place of `env`.
        unseen: Use the whole dataset, because the policy was trained on none of its episodes.
        risk: The risk measure that a quantile policy acts on.
        action_noise: A level or a range of levels, which replaces the environment's; see `Task`.
        failure: The failure rule, which replaces the environment's.
        return_range: Known bounds [LOW, HIGH] of an episode's return, with None for an unknown end.
        cost_range: The same for an episode's summed cost.
        threads: The maximum number of cores that step the environment. By default all usable ones,
            but worker processes start only for a built-in policy, since they do not see the state
            that your code changes.
        trusted: Which code a stored policy may name, as for `zoo.load_policy`.
        **protocol: The fields of `EvaluationConfig`, such as `episodes`, `alpha` and `seed`.

    Returns:
        An `Evaluation` on an environment. On a dataset an `Estimate`, whose metrics are None if
        the dataset does not cover the policy's episodes. Each metric has a 95% interval.
    """
    config = EvaluationConfig.parse(protocol)
    policy = load_policy_like(policy, risk=risk, trusted=trusted)
    source = resolve_task_or_dataset(policy, env, log).with_changes({}, (), action_noise, failure)
    source = source.with_ranges(return_range, cost_range)
    result = evaluate_or_estimate(policy, source, config, unseen, threads)
    warning = result.truncation_note if isinstance(result, Evaluation) else result.reason
    if warning:
        logger.warning("%s: %s", source.name, warning)
    return result


def evaluate_or_estimate(
    policy: PolicyLike,
    source: DataSource,
    config: EvaluationConfig,
    unseen: bool,
    threads: int | None,
) -> Evaluation | Estimate:
    """Evaluate on an environment or estimate from a dataset, and reject the other's options."""
    if not isinstance(source, OfflineDataset):
        if unseen:
            raise InputError(f"unseen requires a dataset, but {source.name} is an environment")
        result = evaluate_on_env(policy, source, config, threads=threads)
        return attach_reevaluation(result, policy, source, config, threads)
    for key in "episodes", "fixed_start", "max_steps":
        if getattr(config, key):
            raise InputError(f"{key} requires an environment, but {source.name} is a dataset")
    from zoo.evaluation.offline.estimate import estimate_policy

    return estimate_policy(policy, source, config, unseen)


def evaluate_on_env(
    policy: PolicyLike,
    task: Task,
    config: EvaluationConfig,
    purpose: Purpose = Purpose.EVALUATION,
    threads: int | None = 1,
    watch: StepCallback | None = None,
) -> Evaluation:
    """Evaluate one loaded policy. The caller must show the result's `truncation_note`."""
    return evaluate_policies([policy], task, config, purpose, threads, watch)[0]


def evaluate_policies(
    policies: Sequence[PolicyLike],
    task: Task,
    config: EvaluationConfig,
    purpose: Purpose = Purpose.EVALUATION,
    threads: int | None = 1,
    watch: StepCallback | None = None,
    peers: Sequence[Evaluation] = (),
) -> list[Evaluation]:
    """Evaluate policies on the same episodes. A total that one of them gets is possible for all.

    Args:
        policies: Results of `load_policy_like`.
        task: The environment.
        config: The settings of the evaluation.
        purpose: Selects the random stream of the episodes.
        threads: The maximum number of cores that step the environment.
        watch: Called at every step.
        peers: Earlier evaluations on `task`, whose extreme totals count as possible too.

    Returns:
        An evaluation for each policy.
    """
    has_default_episodes = config.episodes is None
    config = config.resolve_defaults(task)
    runs = []
    for policy in policies:
        adapted = adapt_policy(policy, task)
        check_spaces(adapted, task)
        exact = solve_policy(adapted, task, config)
        run_config = config
        if exact.distribution is None:
            check_tail(config.alpha, config.episodes or 0)
        elif has_default_episodes:
            run_config = config.model_copy(update={"episodes": get_default_episodes(task)})
        runs.append((run_episodes(adapted, task, run_config, purpose, threads, watch), exact))

    samples: list[EpisodeResults | Evaluation] = [*(episodes for episodes, _ in runs), *peers]
    known_returns = _get_extremes([sample.returns for sample in samples])
    known_costs = _get_extremes([sample.costs for sample in samples])
    has_costs = bool(known_costs)
    if task.table is not None:
        known_costs += _get_extremes([task.table.cost])
    results = []
    for episodes, exact in runs:
        episodes = select_metrics(episodes, task, has_costs)
        results.append(
            build_evaluation(
                episodes,
                config.alpha,
                exact,
                known_returns=known_returns,
                known_costs=known_costs,
                return_range=task.return_range,
                cost_range=task.cost_range,
                env=task.name,
                failure_rule=None if episodes.failed is None else str(task.failure_rule or "cost"),
                gamma=config.discount,
                max_steps=config.get_max_steps(task),
                action_noise=task.describe().get("action_noise"),
            )
        )
    return results


def _get_extremes(arrays: Sequence[Array | None]) -> list[float]:
    return [
        float(end) for array in arrays if array is not None for end in (array.min(), array.max())
    ]


def attach_reevaluation(
    result: Evaluation,
    policy: PolicyLike,
    task: Task,
    config: EvaluationConfig,
    threads: int | None,
    peers: Sequence[Evaluation] = (),
) -> Evaluation:
    """Let `result.meets` run the episodes that a requirement needs, unless the user set them.

    Args:
        result: The evaluation of `policy`.
        policy: A result of `load_policy_like`.
        task: The environment that it was evaluated on.
        config: The settings as the user gave them, without the environment's defaults.
        threads: The maximum number of cores that step the environment.
        peers: The evaluations of the policies that it was compared with.

    Returns:
        The result, with `reevaluate` if `config.episodes` is None.
    """
    if config.episodes is not None:
        return result
    checksums = _hash_weights(policy)

    @cache
    def reevaluate(episode_count: int) -> Evaluation:
        if _hash_weights(policy) != checksums:
            raise InputError(
                "the policy's weights have changed since this result was computed, and the "
                f"requirement takes {episode_count} episodes; evaluate the policy again"
            )
        logger.info("running %d episodes of %s for a requirement", episode_count, task.name)
        rerun_config = config.model_copy(update={"episodes": episode_count})
        return evaluate_policies(
            [policy], task, rerun_config, threads=threads, peers=[result, *peers]
        )[0]

    return replace(result, has_default_episodes=True, reevaluate=reevaluate)


def _hash_weights(policy: PolicyLike) -> list[int]:
    tensors = policy.tensors() if isinstance(policy, Policy) else {}
    return [zlib.crc32(tensor.tobytes()) for tensor in tensors.values()]

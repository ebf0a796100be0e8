"""Selects the best policy that is shown to satisfy the constraints."""

import math
from typing import NotRequired, TypedDict

import numpy as np
from torch import Tensor

from zoo import risk
from zoo.agents.ppo.selection import CandidateEpisodes, Selection
from zoo.agents.ppo.settings import PPOSettings
from zoo.agents.ppo.weights import copy_weights
from zoo.arrays import Array
from zoo.data.rollout import Rollout
from zoo.data.segment import Segment
from zoo.distributed import concatenate_ranks
from zoo.evaluation.requirements import DECISION_EPISODES
from zoo.evaluation.sampled import check_range
from zoo.policy.neural import NeuralPolicy
from zoo.simulation.task import Task
from zoo.stats.intervals import mean_interval, proportion_interval
from zoo.stats.ranges import get_bounds
from zoo.stats.unobserved import estimate_support, widen_mean

SNAPSHOT_PROGRESS = np.array([0.6, 0.68, 0.76, 0.84, 0.92])  # fractions of training
BUDGET_FRACTION = 1.0  # of training's steps
ERROR_PROBABILITY = 0.05  # of reporting that a constraint holds for a policy that violates it
UNOBSERVED_COST_FRACTION = 0.03  # of max_cost, that unobserved episodes should add to its bound


class ConstraintEvidence(TypedDict):
    """The test of one constraint on one candidate, as the run's record stores it."""

    limit: float
    estimate: float
    upper_bound: float | None  # None if the cost is unbounded
    episodes: int
    holds: bool
    assumed_max: NotRequired[float]  # the cost assumed for an unobserved episode


class ConstraintSelection(Selection):
    """Tests the constraints on late snapshots and on the last policy.

    Attributes:
        worst_cost: The highest cost of a training episode. It exists only under `max_cost`.
    """

    worst_cost: Tensor

    def __init__(self, policy: NeuralPolicy, task: Task, settings: PPOSettings, seed: int) -> None:
        cost_statistics = {"worst_cost": 0} if "cost" in settings.limits else {}
        super().__init__(policy, task, seed, **cost_statistics)
        self.bounds = settings.limits
        self.measure = settings.objective or risk.Mean()

    def record_rollout(self, rollout: Rollout, segment: Segment[Tensor]) -> None:
        super().record_rollout(rollout, segment)
        if "cost" in self.bounds:
            costs = (segment.states.spent[:-1] + segment.costs) * segment.ended
            self.worst_cost = self.worst_cost.maximum(concatenate_ranks(costs.max()[None]).max())
        distances = SNAPSHOT_PROGRESS - rollout.progress
        if ((distances > 0) & (distances <= rollout.budget_fraction)).any():
            self.take_snapshot()
            self.snapshots = self.snapshots[-len(SNAPSHOT_PROGRESS) :]

    def select_policy(self, threads: int | None) -> dict[str, object]:
        """Load the best candidate that satisfies the constraints, or else the closest one."""
        candidates = [*self.list_snapshots(), copy_weights(self.policy)]
        count = max(
            self.count_episodes(BUDGET_FRACTION, len(candidates)),
            self._count_required_episodes(len(candidates)),
        )
        samples = [self.run_episodes(weights, count, threads) for weights in candidates]
        evidence = [
            {name: self._test_constraint(name, sample, samples) for name in self.bounds}
            for sample in samples
        ]
        best_index = min(
            range(len(samples)),
            key=lambda index: self._get_ranking_key(samples[index], evidence[index]),
        )
        self.policy.network.load_state_dict(candidates[best_index])
        return {"limits": evidence[best_index]}

    def _get_ranking_key(
        self, sample: CandidateEpisodes, evidence: dict[str, ConstraintEvidence]
    ) -> tuple[float, float, float]:
        """Rank by violation, then by the measure. Unbounded costs rank last, by their estimate."""
        bound_ratio = 1.0
        estimate_ratio = 1.0
        for result in evidence.values():
            upper_bound = math.inf if result["upper_bound"] is None else result["upper_bound"]
            bound_ratio = max(bound_ratio, upper_bound / result["limit"])
            estimate_ratio = max(estimate_ratio, result["estimate"] / result["limit"])
        value = float(self.measure(sample.returns))
        return bound_ratio, estimate_ratio if math.isinf(bound_ratio) else 1, -value

    def _count_required_episodes(self, candidate_count: int) -> float:
        """Return the episodes below which even a safe candidate could not be shown to be so."""
        confidence_term = math.log(candidate_count / ERROR_PROBABILITY)
        required_count = 3 * confidence_term / self.bounds.get("failure", math.inf)
        if "cost" in self.bounds:
            declared_cost = get_bounds(self.task.cost_range)[1]
            worst_cost = declared_cost if math.isfinite(declared_cost) else float(self.worst_cost)
            allowance = UNOBSERVED_COST_FRACTION * self.bounds["cost"]
            count_for_cost = confidence_term * worst_cost / allowance
            required_count = max(required_count, min(count_for_cost, DECISION_EPISODES))
        return required_count

    def _test_constraint(
        self, name: str, sample: CandidateEpisodes, samples: list[CandidateEpisodes]
    ) -> ConstraintEvidence:
        """Compute a one-sided bound, Bonferroni-corrected for all `samples` and constraints."""
        error = ERROR_PROBABILITY / (len(samples) * len(self.bounds))
        assumed_max = None
        if name == "cost":
            values = sample.costs
            upper_bound, assumed_max = self._bound_cost(values, samples, error)
        else:
            values = sample.failed
            upper_bound = proportion_interval(int(values.sum()), len(values), 1 - 2 * error).high
        evidence: ConstraintEvidence = {
            "limit": self.bounds[name],
            "estimate": float(values.mean()),
            "upper_bound": upper_bound if math.isfinite(upper_bound) else None,
            "episodes": len(values),
            "holds": upper_bound <= self.bounds[name],
        }
        if assumed_max is not None and math.isfinite(upper_bound):
            evidence["assumed_max"] = assumed_max
        return evidence

    def _bound_cost(
        self, costs: Array, samples: list[CandidateEpisodes], error: float
    ) -> tuple[float, float]:
        """Return the upper bound on the mean cost, and the assumed cost of unobserved episodes."""
        known_costs = [float(self.worst_cost), *(sample.costs.max() for sample in samples)]
        declared_range = check_range("cost_range", self.task.cost_range, costs)
        support = estimate_support(costs, known_costs, declared_range, is_cost=True)
        interval = mean_interval(costs, 1 - 2 * error)
        return widen_mean(interval, support, len(costs), 1 - error).high, support.high

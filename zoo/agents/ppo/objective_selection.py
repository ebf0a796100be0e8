"""Selects the final policy of an objective: never one that scores below its earlier snapshots."""

import math

import torch
from torch import Tensor

from zoo.agents.ppo.objective import Objective
from zoo.agents.ppo.selection import Selection
from zoo.agents.ppo.weights import Weights, copy_weights, flatten_weights
from zoo.data.rollout import Rollout
from zoo.data.segment import Segment
from zoo.evaluation.adapters import PolicyLike
from zoo.seeding import Purpose
from zoo.simulation.task import Task

STAGE_BUDGET_FRACTION = 0.125  # of training's steps, for each of the two stages
THRESHOLD_OFFSETS = -0.6, -0.3, 0, 0.3  # in standard deviations of the return
SNAPSHOT_NAMES = "initial", "neutral", "peak"
# In standard deviations of the return. Without a collapse, the last weights are usually the better.
PEAK_MARGIN = 0.15
AVERAGE_RATE = 0.1  # for each rollout


class ObjectiveSelection(Selection):
    """First selects the threshold and the noise of the last weights, and then the weights.

    Attributes:
        rule: The rule that training started from, which is scored beside the candidates.
        snapshot_indices: For each snapshot, its index in `SNAPSHOT_NAMES`.
        average: The flattened weights, as a moving average over the rollouts.
        peak_score: The highest objective of recent training episodes so far. The snapshot `peak` is
            the `average` of that time, and replaces a policy that has collapsed since.
    """

    rule: PolicyLike | None = None
    snapshot_indices: Tensor
    average: Tensor
    peak_score: Tensor

    def __init__(self, objective: Objective, task: Task, seed: int) -> None:
        super().__init__(
            objective.policy, task, seed, snapshot_indices=[], average=[], peak_score=-math.inf
        )
        self.measure = objective.measure
        self.risk_start = objective.risk_start
        self.get_return_std = objective.get_return_std
        self.estimate_objective = objective.estimate_value

    def store_snapshot(self, name: str) -> None:
        """Take the snapshot `name`. A run that is extended keeps the one that it has."""
        index = SNAPSHOT_NAMES.index(name)
        if index not in self.snapshot_indices:
            self.take_snapshot()
            self.snapshot_indices = self.steps.new_tensor([*self.snapshot_indices.tolist(), index])

    def record_rollout(self, rollout: Rollout, segment: Segment[Tensor]) -> None:
        super().record_rollout(rollout, segment)
        if rollout.progress < self.risk_start <= rollout.progress + rollout.budget_fraction:
            self.store_snapshot("neutral")
        weights = flatten_weights(copy_weights(self.policy))
        self.average = self.average.lerp(weights, AVERAGE_RATE) if len(self.average) else weights
        if rollout.progress >= self.risk_start and self.estimate_objective() > self.peak_score:
            self.peak_score.fill_(self.estimate_objective())
            self.store_snapshot("peak")
            self.snapshots[self.snapshot_indices == SNAPSHOT_NAMES.index("peak")] = self.average

    def select_policy(self, threads: int | None) -> dict[str, object]:
        candidates = {"final": self._select_plan(threads)}
        for index, weights in zip(self.snapshot_indices, self.list_snapshots(), strict=True):
            candidates[SNAPSHOT_NAMES[int(index)]] = weights | {
                "plan.deterministic": torch.ones(())
            }
        references = {} if self.rule is None else {"rule": self.rule}
        count = self.count_episodes(STAGE_BUDGET_FRACTION, len(candidates) + len(references))
        returns = {
            name: self.run_episodes(candidate, count, threads, Purpose.SNAPSHOTS).returns
            for name, candidate in (candidates | references).items()
        }
        scores = {name: float(self.measure(sample)) for name, sample in returns.items()}
        margins = {"peak": PEAK_MARGIN * returns["final"].std()}
        selected = max(candidates, key=lambda name: scores[name] - margins.get(name, 0))
        self.policy.network.load_state_dict(candidates[selected])
        evidence = {"selected": selected, "scores": scores, "episodes": len(returns["final"])}
        return {"selection": evidence}

    def _select_plan(self, threads: int | None) -> Weights:
        """Return the last weights without noise at the best threshold, or with noise if better."""
        weights = copy_weights(self.policy)
        candidates = []
        for offset in THRESHOLD_OFFSETS:
            threshold = weights["plan.threshold"] + offset * self.get_return_std()
            candidates.append(
                weights | {"plan.threshold": threshold, "plan.deterministic": torch.ones(())}
            )
        candidates.append(weights | {"plan.deterministic": torch.zeros(())})
        count = self.count_episodes(STAGE_BUDGET_FRACTION, len(candidates))

        def score_candidate(candidate: Weights) -> float:
            return float(self.measure(self.run_episodes(candidate, count, threads).returns))

        return max(candidates, key=score_candidate)

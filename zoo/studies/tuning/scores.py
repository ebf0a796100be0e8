"""The score of a trial's run, cached in the run's directory."""

from dataclasses import dataclass
from pathlib import Path

from zoo import files
from zoo.evaluation.config import EvaluationConfig
from zoo.policy import store
from zoo.provenance import digests, fingerprint
from zoo.seeding import Purpose
from zoo.simulation.source import DataSource
from zoo.studies.cells import Cell
from zoo.studies.scoring import (
    add_cell_sources,
    compute_objective,
    create_scoring_collector,
    evaluate_policy,
)
from zoo.training.run_directory import RunDirectory

SCORE_FILE = ".score.json"


@dataclass(frozen=True)
class TrialScoringJob:
    cell: Cell
    directory: Path
    task: DataSource
    config: EvaluationConfig

    @property
    def cache_key(self) -> str:
        settings = [self.cell.objective, self.config.model_dump(), self.task.describe()]
        return digests.hash_value([*settings, store.hash_policy(self.directory)])

    @property
    def was_scored(self) -> bool:
        """Whether the run has any score. Release 0.2.0 stored it in the run's record."""
        has_score_file = (self.directory / SCORE_FILE).exists()
        return has_score_file or "scored" in RunDirectory(self.directory).read_record()

    def load_cached_score(self) -> float | None:
        """Return the stored score, or None if it is missing or stale."""
        path = self.directory / SCORE_FILE
        if not path.exists():
            return None
        cached = files.read_json(path)
        if cached["key"] != self.cache_key or fingerprint.find_changes(cached["sources"]):
            return None
        return float(cached["score"])


def score_run(job: TrialScoringJob) -> float:
    """Compute the cell's objective on the validation episodes, cache it and return it."""
    collector = create_scoring_collector()
    add_cell_sources(collector, job.cell, [job.task])
    with collector.track_sources() as sources:
        policy = job.cell.spec.load_policy(job.directory)
        result = evaluate_policy(policy, job.task, job.config, Purpose.VALIDATION)
        score = compute_objective(result, job.cell.objective)
    content = {"key": job.cache_key, "score": score, "sources": sources}
    files.write_json(job.directory / SCORE_FILE, content)
    return score

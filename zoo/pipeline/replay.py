"""Checking the evaluations that git stores, from their returns and by running policies again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from zoo import risk
from zoo.arrays import Array
from zoo.errors import ZooError
from zoo.provenance import digests
from zoo.reporting.results import POLICY_COLUMNS
from zoo.studies.cells import Cell
from zoo.studies.evaluate import build_scoring_jobs
from zoo.studies.executor import Placement, map_on_processes
from zoo.studies.plan import Plan
from zoo.studies.recording import record_datasets
from zoo.studies.schema import AgentStudy
from zoo.studies.scoring import evaluate_policy
from zoo.studies.scoring_job import ScoringJob

POLICIES_PER_STUDY = 2  # They are on different tasks if the study has several.
FALSE_ALARM_RATE = 1e-4  # The probability of rejecting a correct evaluation on another processor.
METRICS = ["mean", "variance", "cvar"]
# The tolerances are in standard deviations of the return.
STORAGE_TOLERANCE = 1e-4  # Returns are stored in single precision.
ROUNDING_TOLERANCE = 0.02  # Another processor selects a few actions differently.


@dataclass(frozen=True)
class ReplayJob:
    """The repeated evaluation of one seed of `scoring_job` under one condition."""

    study: str
    evaluation_directory: Path
    scoring_job: ScoringJob
    seed: int
    condition: str

    def read_stored_rows(self, table_name: str) -> pd.DataFrame:
        cell = self.scoring_job.cell
        keys = {"task": cell.task, "row": cell.row, "seed": self.seed, "condition": self.condition}
        filters = [(name, "==", value) for name, value in keys.items()]
        if isinstance(cell, Cell) and cell.point:
            filters.append(("point", "==", cell.point.value))
        return pd.read_parquet(self.evaluation_directory / f"{table_name}.parquet", filters=filters)

    def __str__(self) -> str:
        cell = self.scoring_job.cell
        condition = self.condition and f" under {self.condition}"
        return f"{self.study} {cell.row} on {cell.task}{condition}, seed {self.seed}"


def _sample_replays(plan: Plan) -> Iterator[ReplayJob]:
    """Seed the sample with the evaluation's digest, so that it changes whenever a metric does."""
    assert isinstance(plan.study, AgentStudy)
    rng = np.random.default_rng(int(digests.hash_tree(plan.evaluation), 16))
    jobs = [job for job in build_scoring_jobs(plan, plan.study) if isinstance(job.cell, Cell)]
    shuffled_jobs = [jobs[index] for index in rng.permutation(len(jobs))]
    jobs = [job for job in shuffled_jobs if not job.cell.env.is_dataset]
    jobs_by_task = {job.cell.task: job for job in jobs}
    if len(jobs_by_task) > 1:
        jobs = list(jobs_by_task.values())
    for job in jobs[:POLICIES_PER_STUDY]:
        seed = int(rng.choice(job.seeds))
        condition = str(rng.choice(list(job.condition_tasks)))
        yield ReplayJob(plan.name, plan.evaluation, job, seed, condition)


def _are_metrics_close(
    expected: pd.Series, actual: Sequence[float], tolerance: float, margins: Array | float = 0
) -> bool:
    """Compare the mean, variance and CVaR, up to `tolerance` standard deviations plus `margins`."""
    values = np.array([expected[name] for name in METRICS], float)
    deviation = values[1] ** 0.5
    error = tolerance * deviation + 1e-6 * abs(values[0])  # This is the allowed error of a return.
    max_errors = np.array([error, error * (2 * deviation + error), error]) + margins
    return bool((np.abs(values - actual) <= max_errors).all())


def _build_mismatch_error(subject: object, evaluation: Path) -> ZooError:
    return ZooError(
        f"{subject} does not give the returns and metrics in {evaluation}; run "
        f"dvc repro --force -s evaluate-{evaluation.name}"
    )


def _compute_metrics(distribution: pd.DataFrame, alpha: float) -> list[float]:
    """Compute `METRICS` from the column `value`, weighted by `mass` in an exact distribution."""
    columns = distribution.filter(["value", "mass"]).to_numpy(float, copy=True).T
    if len(columns) == 2:
        columns[1] /= columns[1].sum()
    measures = risk.mean, risk.variance, risk.CVaR(alpha)
    return [float(measure(*columns)) for measure in measures]


def check_stored_metrics(evaluation: Path) -> int:
    """Compute each policy's metrics again from its stored returns or its exact distribution.

    Returns:
        The number of rows of `policies.parquet` whose complete returns are stored.

    Raises:
        ZooError: If the metrics of one of those rows differ.
    """
    policies = pd.read_parquet(evaluation / "policies.parquet")
    row_count = 0
    for table in "returns", "laws":
        path = evaluation / f"{table}.parquet"
        if not path.exists():
            continue
        distributions = pd.read_parquet(path).merge(
            policies[POLICY_COLUMNS].reset_index(), on=POLICY_COLUMNS
        )
        for _, distribution in distributions.groupby("index"):
            row = policies.iloc[distribution["index"].iloc[0]]
            is_complete = table == "laws" or len(distribution) >= row["episodes"]
            if not is_complete or row.get("estimated") is True:
                continue
            if table == "returns" and row["exact_tail"]:
                continue
            mean, variance, cvar = _compute_metrics(distribution, row["alpha"])
            if table == "returns" and row["exact"]:  # Only its CVaR is sampled.
                mean, variance = row["mean"], row["variance"]
            if not _are_metrics_close(row, [mean, variance, cvar], STORAGE_TOLERANCE):
                subject = f"{row['row']} on {row['task']}, seed {row['seed']},"
                raise _build_mismatch_error(subject, evaluation)
            row_count += 1
    return row_count


def _replay_policy(replay: ReplayJob) -> str:
    """Evaluate a policy again, and describe how it matches the stored results or else raise."""
    job = replay.scoring_job
    policy = job.load_policy(replay.seed)
    assert policy is not None
    task = job.condition_tasks[replay.condition]
    result = evaluate_policy(policy, task, job.get_config(replay.seed))
    stored = replay.read_stored_rows("returns")["value"].to_numpy()
    rows = replay.read_stored_rows("policies")
    if len(rows) != 1 or not 0 < len(stored) <= len(result.returns):
        raise _build_mismatch_error(replay, replay.evaluation_directory)
    row = rows.iloc[0]
    replayed = result.returns[: len(stored)].astype(stored.dtype)
    is_identical = np.allclose(stored, replayed, rtol=1e-5)
    # Other episodes change a sampled metric. The interval of an exact one has no width.
    # Both intervals count, since only one of the two samples may hold a rare failure.
    stored_widths = np.array([row[f"{name}_hi"] - row[f"{name}_lo"] for name in METRICS])
    replayed_widths = np.ptp([result.get_interval(name) for name in METRICS], axis=1)
    margins = 0 if is_identical else 2 * (stored_widths + replayed_widths)
    metrics = [getattr(result, name) for name in METRICS]
    if not (
        _are_metrics_close(row, metrics, ROUNDING_TOLERANCE, margins)
        and (is_identical or _have_same_distribution(stored, replayed))
    ):
        raise _build_mismatch_error(replay, replay.evaluation_directory)
    if is_identical:
        return "the same returns"
    return "other returns of the same distribution, as on another processor"


def _have_same_distribution(stored: Array, replayed: Array) -> bool:
    """Test the shape and the paired mean. Physics amplifies rounding into other episodes."""
    from scipy.stats import ks_2samp, ttest_rel

    p_values = [ks_2samp(stored, replayed, method="asymp").pvalue]
    # Rounding can shift all returns in one direction, which a paired test would detect.
    if abs(np.mean(stored - replayed)) > ROUNDING_TOLERANCE * stored.std():
        p_values.append(ttest_rel(stored, replayed).pvalue)
    return bool(min(p_values) > FALSE_ALARM_RATE / 2)


def replay_sample(plans: Sequence[Plan], placement: Placement) -> Iterator[str]:
    """Yield a message for each study and replayed policy, and raise at the first mismatch."""
    plans = [plan for plan in plans if isinstance(plan.study, AgentStudy)]
    for plan in plans:
        record_datasets(plan, placement)
        row_count = check_stored_metrics(plan.evaluation)
        yield f"checked {plan.name}: the metrics of {row_count} results match their stored returns"
    replays = [replay for plan in plans for replay in _sample_replays(plan)]
    # The longest episodes take the most time, so they start first.
    replays.sort(key=lambda replay: -(replay.scoring_job.cell.env.horizon or 0))
    for replay, verdict in map_on_processes(_replay_policy, replays, "replay", placement):
        yield f"replayed {replay}: {verdict}"

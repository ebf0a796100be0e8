"""`zoo.train` and `zoo train`: one run, with a progress bar and a live MLflow run."""

import logging
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from zoo import output_manifest
from zoo.cores import count_usable_cores
from zoo.errors import InputError
from zoo.policy import store
from zoo.policy.base import Policy
from zoo.simulation.source import TaskLike
from zoo.tracking.runs import Recorder, get_git_commit
from zoo.training.progress import create_progress_bar
from zoo.training.resolve import resolve_run
from zoo.training.run_directory import RunDirectory, is_first_rank, to_json
from zoo.training.spec import RunSpec
from zoo.training.tracked import build_run
from zoo.training.verdicts import check_constraints, report_selection

SECONDS_BETWEEN_LOGS = 10

logger = logging.getLogger(__name__)


def train(
    agent: str | type,
    env: TaskLike,
    settings: Mapping[str, object] | None = None,
    /,
    *,
    out: Path | str,
    **keyword_settings: object,
) -> Policy:
    """Train an agent in the directory `out`, or resume the run that is there.

    A finished run continues if only its budget is raised. For example:

        train("ppo-vpac", "Hopper-v5", {"agent.psi": 0.01}, steps=200_000, out="hopper")

    Args:
        agent: A name from `zoo list`, `my_module:MyAgent`, or an agent class.
        env: A Gymnasium id, an import path, an environment or its factory, a `zoo.Task`, or the
            name of an offline dataset.
        settings: The keys of `zoo train`, nested or dotted.
        out: The run's directory.
        **keyword_settings: Further settings, which override `settings`.

    Returns:
        The trained policy.

    Raises:
        InputError: If a setting is invalid, or `out` has a run of other settings, code or data.
        TrainingError: If training stops before its budget, or a constraint is not shown to hold.
    """
    spec = resolve_run(agent, env, settings or {}, keyword_settings)
    if spec.trainer.get("fast_dev_run"):
        return run_trial(spec)
    # A run records neither the state of an environment instance nor a factory's closure.
    is_named = spec.task.is_dataset or isinstance(spec.task.env, str | type)
    if not is_named and RunDirectory(Path(out)).finished:
        raise InputError(f"{out} holds a finished run, perhaps of another factory or environment")
    is_secondary_rank = not (is_first_rank(spec) or RunDirectory(Path(out)).is_finished_at(spec))
    train_spec(spec, Path(out))
    if is_secondary_rank:
        raise SystemExit(0)  # the rest of the user's script is for the first rank
    return spec.load_policy(Path(out))


def run_trial(spec: RunSpec) -> Policy:
    """Train a `fast_dev_run` in a temporary directory, without MLflow, and return its policy."""
    from zoo.training.train import train_run

    with tempfile.TemporaryDirectory() as directory:
        train_run(spec, Path(directory), count_usable_cores())
        if not is_first_rank(spec):
            raise SystemExit(0)
        logger.info("trainer.fast_dev_run succeeded, and stored nothing")
        return spec.load_policy(Path(directory))


def train_spec(spec: RunSpec, out: Path) -> None:
    """Train or resume the run of `spec` in `out`, unless it is finished."""
    if spec.trainer.get("fast_dev_run"):
        run_trial(spec)
        return
    directory = RunDirectory(out)
    directory.check_compatible(spec, allow_longer=True)
    if directory.is_finished_at(spec):
        if directory.checkpoints.exists() and is_first_rank(spec):
            with suppress(InputError), output_manifest.lock_directory(out):
                directory.remove_checkpoints()
        caveat = "" if directory.read_sources() else "; riskzoo 0.2.0 did not record its code"
        logger.info("%s already holds this run%s", out, caveat)
        if is_first_rank(spec) and directory.has_results:
            check_constraints(directory.read_record(), out)
        return
    if is_first_rank(spec):
        _train_with_tracking(spec, out)
        report_selection(directory.read_record())
        check_constraints(directory.read_record(), out)
    else:
        from zoo.training.train import train_run

        train_run(spec, out, extendable=True)


def _train_with_tracking(spec: RunSpec, out: Path) -> None:
    """Train on the first rank, which shows the progress bar and logs to MLflow."""
    from zoo.training.train import train_run

    directory = RunDirectory(out)
    origin = to_json(spec.describe())
    mlflow_run = build_run(origin, store.get_library_versions(), get_git_commit())
    recorder = Recorder()
    last_log_time = time.monotonic()
    status = "KILLED"
    curve: list[dict[str, float]] = []
    marker = None
    bar = create_progress_bar()
    bar_task = bar.add_task(f"{spec.name} on {spec.task.name}", total=1, note="")

    def report_progress(progress: float, points: list[dict[str, float]]) -> None:
        nonlocal curve, last_log_time, marker
        curve = points
        marker = marker or directory.get_marker()
        latest = next((point for point in reversed(points) if "mean" in point), {})
        note = ", ".join(
            f"{name} {latest[name]:.4g}" for name in ("mean", "variance") if name in latest
        )
        bar.start()  # not earlier, so that an error about the input is the only line printed
        bar.update(bar_task, completed=progress, note=note)
        if recorder.idle and time.monotonic() - last_log_time > SECONDS_BETWEEN_LOGS:
            recorder.send(mlflow_run, curve, marker=marker)
            last_log_time = time.monotonic()

    def annotate_record(policy: Policy) -> dict[str, str]:
        """`zoo register` finds the MLflow run by `marker` if the last update was lost."""
        nonlocal marker
        marker = marker or directory.get_marker()
        return {"commit": get_git_commit(), "marker": marker}

    try:
        train_run(
            spec, out, count_usable_cores(), report_progress, annotate_record, extendable=True
        )
        status = "FINISHED"
    except Exception:
        status = "FAILED"
        raise
    finally:
        if bar.live.is_started:
            bar.stop()
        if curve or status == "FINISHED":
            digest = store.hash_policy(out) if status == "FINISHED" else None
            recorder.send(mlflow_run, curve, status, marker, digest)
        recorder.close()

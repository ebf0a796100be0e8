"""Converts a training run into an MLflow run and a candidate for the registry."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.config.overrides import flatten_tree
from zoo.datasets import MINARI_PREFIX, is_dataset_name
from zoo.policy import store
from zoo.tracking.constraints import read_training_checks
from zoo.tracking.registry import RegistryCandidate, build_model_name
from zoo.tracking.runs import MARKER_TAG, POLICY_TAG, Run
from zoo.training.run_directory import RunDirectory

DEFAULT_EXPERIMENT = "runs"


def get_task_label(env: str) -> str:
    """Convert an environment id or a dataset name into a valid file name."""
    if is_dataset_name(env) and not env.startswith(MINARI_PREFIX):
        return Path(env).stem
    return env.rpartition(":")[2].removeprefix("zoo/").replace("/", "-")


def build_run(
    origin: Mapping[str, Any],
    versions: Mapping[str, str],
    commit: str,
    experiment: str = DEFAULT_EXPERIMENT,
    label: str | None = None,
) -> Run:
    """Build the MLflow run whose parameters are `origin`, the settings in a policy's manifest."""
    name = f"{label or origin.get('name', 'policy')} {origin['task']['env']} seed {origin['seed']}"
    tags = {"mlflow.source.git.commit": commit, **flatten_tree(versions, "version.")}
    return Run(experiment, name, flatten_tree(origin), tags)


def build_candidate(
    path: Path, experiment: str = DEFAULT_EXPERIMENT, label: str | None = None
) -> RegistryCandidate:
    """Build an unscored registry candidate from the policy directory at `path`."""
    manifest = store.read_manifest(path)
    directory = RunDirectory(path)
    origin = {"seed": manifest.get("seeds"), **manifest["origin"]}
    record = directory.read_record() if directory.has_results else {}
    curve = directory.read_curve() if directory.has_results else []
    run = build_run(origin, manifest["versions"], record.get("commit", ""), experiment, label)
    run.tags[POLICY_TAG] = store.hash_policy(path)
    if marker := record.get("marker"):
        run.tags[MARKER_TAG] = marker
    checks = read_training_checks(origin, record)
    return RegistryCandidate(path, run, curve, score=None, constraint_checks=checks)


def get_default_name(path: Path) -> str:
    """Return the default model name, AGENT-ENVIRONMENT, of the policy at `path`."""
    origin = store.read_manifest(path)["origin"]
    return build_model_name(origin.get("name", "policy"), get_task_label(origin["task"]["env"]))

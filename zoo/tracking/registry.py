"""The model registry, which is an append-only index of policy directories."""

import logging
import math
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.errors import InputError
from zoo.policy import store as policies
from zoo.tracking.constraints import (
    EVIDENCE_TAG,
    UNMET,
    VERDICT_TAG,
    ConstraintCheck,
    format_verdict_tags,
)
from zoo.tracking.escaping import escape_key
from zoo.tracking.loading import download_policy
from zoo.tracking.packaging import save_model
from zoo.tracking.runs import MARKER_TAG, POLICY_TAG, Run
from zoo.tracking.store import Store, has_store, import_mlflow, iterate_pages, open_store
from zoo.tracking.upload import upload_model

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

CHAMPION = "champion"
MANAGED_CHAMPION_TAG = "zoo.champion"  # the version to which riskzoo last set the alias
STUDY_TAG = "zoo.study"
STANDALONE_TAG = "zoo.standalone"
SUCCESSOR_TAG = "zoo.replaced_by"
VALIDATION_TAG = "validation"  # the score; each metric is under validation.NAME

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RegistryCandidate:
    """A policy to register, with its MLflow run and its validation results."""

    directory: Path
    run: Run  # created if the store has no run of this policy
    curve: Sequence[Mapping[str, float]]
    score: float | None  # on validation episodes
    metrics: Mapping[str, Any] = field(default_factory=dict)  # of the same episodes
    constraint_checks: Sequence[ConstraintCheck] = ()

    @property
    def ranking_key(self) -> float:
        """The score, or -inf for a policy without one."""
        return -math.inf if self.score is None or math.isnan(self.score) else self.score

    @property
    def validation_tags(self) -> dict[str, str]:
        tags = {f"{VALIDATION_TAG}.{name}": value for name, value in self.metrics.items()}
        tags[VALIDATION_TAG] = None if self.ranking_key == -math.inf else self.score
        return {escape_key(key): str(value) for key, value in tags.items() if value is not None}


def build_model_name(*segments: str) -> str:
    return re.sub(r"[^\w.=-]+", "-", "-".join(segments).lower())


def describe_registered_models() -> dict[str, str] | None:
    """Return a description of each model's aliases, or None if the project has no store."""
    if not has_store():
        return None
    with open_store() as store:
        return {
            model.name: ", ".join(
                f"@{alias}: version {number}" for alias, number in model.aliases.items()
            )
            for model in store.list_models()
        }


def register_policies(
    store: Store,
    name: str,
    candidates: Sequence[RegistryCandidate],
    study: str = "",
    move: bool = False,
    allow_unmet: bool = False,
) -> tuple[str, int]:
    """Give each policy a version unless it has one, and update the champion.

    Args:
        store: The tracking store and the registry.
        name: The model's name, without the project's prefix.
        candidates: The policies.
        study: The study that trained them, or "".
        move: Whether to replace any existing champion. Otherwise only a study replaces one, in a
            local store, and only if riskzoo set it.
        allow_unmet: Whether a policy with an unmet constraint may become the champion.

    Returns:
        The model's full name and the number of new versions.
    """
    name, model = _resolve_model(store, store.prefix + name, study)
    # A study's metrics and verdicts are from its own evaluation, and only it replaces them.
    keeps_tags = not study and model and model.tags.get(STUDY_TAG)
    versions, added_count = _repackage(store, name) if model else ({}, 0)
    ranking_keys: dict[str, float] = {}
    unmet: dict[str, str] = {}  # the evidence, by version
    for candidate in candidates:
        verdict_tags = format_verdict_tags(candidate.constraint_checks)
        if (digest := policies.hash_policy(candidate.directory)) not in versions:
            tags = {"seed": candidate.run.params.get("seed"), **candidate.validation_tags}
            source, run_id = _upload_policy(
                store, candidate.directory, _log_run(store, candidate, digest)
            )
            model = model or store.client.create_registered_model(name, tags={STUDY_TAG: study})
            versions[digest] = _add_version(
                store, name, source, run_id, digest, tags | verdict_tags
            )
            added_count += 1
        else:
            version = versions[digest]
            validation_tags = {} if keeps_tags else candidate.validation_tags
            if not validation_tags:  # the stored verdict has seen more evidence
                verdict_tags = {
                    key: version.tags.get(key, value) for key, value in verdict_tags.items()
                }
            _update_validation(store, version, validation_tags)
            _set_tags(store, version, verdict_tags)
        number = str(versions[digest].version)
        ranking_keys[number] = candidate.ranking_key
        if verdict_tags.get(VERDICT_TAG) == UNMET:
            unmet[number] = verdict_tags[EVIDENCE_TAG]
    _update_champion(store, name, ranking_keys, unmet, bool(study), move, allow_unmet)
    return name, added_count


def _update_champion(
    store: Store,
    name: str,
    ranking_keys: Mapping[str, float],
    unmet: Mapping[str, str],
    is_study: bool,
    move: bool,
    allow_unmet: bool,
) -> None:
    """Set the alias to the best eligible version, if the rules of `register` allow it.

    `ranking_keys` has every candidate's version, and `unmet` has those with an unmet constraint.
    """
    model = store.client.get_registered_model(name)
    current = str(model.aliases.get(CHAMPION, ""))
    is_automatic = is_study and not store.shared and current == model.tags.get(MANAGED_CHAMPION_TAG)
    eligible = {
        number: ranking_keys[number]
        for number in ranking_keys
        if allow_unmet or number not in unmet
    }
    if eligible and (not current or is_automatic or move):
        best = max(eligible, key=eligible.__getitem__)
        # Without any score, there is no reason to leave a champion that is still eligible.
        if current not in eligible or eligible[best] > -math.inf:
            if current != best:
                store.client.set_registered_model_alias(name, CHAMPION, best)
            if current != best or best in unmet:
                # An unmet champion is the user's choice, which a study must not undo.
                owner = "user" if best in unmet else best
                store.client.set_registered_model_tag(name, MANAGED_CHAMPION_TAG, owner)
        return
    if current in unmet and is_automatic:
        store.client.delete_registered_model_alias(name, CHAMPION)
    elif current in unmet:
        logger.warning("%s@%s has an unmet constraint: %s", name, CHAMPION, unmet[current])
        return
    if not eligible:
        number = max(ranking_keys, key=ranking_keys.__getitem__)
        message = (
            f"version {number} of {name} is registered, but not as @{CHAMPION}: {unmet[number]}. "
            "Train longer, validate on more episodes, or register its directory with "
            "--allow-unmet-constraints"
        )
        if move and not is_study:
            raise InputError(message)
        logger.warning("%s", message)


def repackage_all(store: Store) -> Iterator[tuple[str, int]]:
    """Give every registered policy a standalone version, and yield (name, added_count)."""
    for model in store.list_models():
        if STUDY_TAG in model.tags and (added_count := _repackage(store, model.name)[1]):
            yield model.name, added_count


def _resolve_model(store: Store, name: str, study: str) -> tuple[str, RegisteredModel | None]:
    """Return a name that no other study owns, and its model, which is None if it is new."""
    try:
        model = store.client.get_registered_model(name)
    except import_mlflow().MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return name, None
    if study and model.tags.get(STUDY_TAG, study) not in (study, ""):
        qualified_name = store.prefix + build_model_name(study, name.removeprefix(store.prefix))
        return _resolve_model(store, qualified_name, study)
    return name, model


def _log_run(store: Store, candidate: RegistryCandidate, digest: str) -> str:
    """Return the id of the policy's run, after creating or completing it if necessary."""
    run = replace(candidate.run, tags=candidate.run.tags | {POLICY_TAG: digest})
    stored = run.attach(store, MARKER_TAG) or run.attach(store, POLICY_TAG)
    if stored and stored.info.status == "FINISHED":
        return str(stored.info.run_id)
    return run.sync(store, candidate.curve, "FINISHED")


def _upload_policy(store: Store, directory: Path, run_id: str) -> tuple[str, str]:
    """Return the `source` and the `run_id` of the policy's version."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        return upload_model(store, run_id, save_model(directory, Path(temporary_directory)))


def _add_version(
    store: Store, name: str, source: str, run_id: str, digest: str, tags: Mapping[str, object]
) -> ModelVersion:
    tags = {**tags, POLICY_TAG: digest, STANDALONE_TAG: "true"}
    return store.client.create_model_version(name, source, run_id, tags=tags)


def _update_validation(store: Store, version: ModelVersion, tags: Mapping[str, str]) -> None:
    """Replace all validation tags of `version` with `tags`, unless `tags` is empty."""
    if not tags:
        return
    stored_keys = {key for key in version.tags if key.partition(".")[0] == VALIDATION_TAG}
    for key in stored_keys - set(tags):
        store.client.delete_model_version_tag(version.name, version.version, key)
    _set_tags(store, version, tags)


def _set_tags(store: Store, version: ModelVersion, tags: Mapping[str, str]) -> None:
    for key, value in tags.items():
        if version.tags.get(key) != value:
            store.client.set_model_version_tag(version.name, version.version, key, value)


def _repackage(store: Store, name: str) -> tuple[dict[str, ModelVersion], int]:
    """Add a standalone successor of each version of release 0.2.0, which imports riskzoo.

    Returns:
        All standalone versions by the digest of their policy, and the number of new ones.
    """
    all_versions = iterate_pages(store.client.search_model_versions, f"name = '{name}'")
    versions = [version for version in all_versions if POLICY_TAG in version.tags]
    versions.sort(key=lambda version: int(version.version))
    standalone = {
        version.tags[POLICY_TAG]: version for version in versions if STANDALONE_TAG in version.tags
    }
    initial_count = len(standalone)
    for version in versions:
        if STANDALONE_TAG in version.tags or SUCCESSOR_TAG in version.tags:
            continue
        try:
            with download_policy(store, f"models:/{name}/{version.version}") as directory:
                if (digest := policies.hash_policy(directory)) not in standalone:
                    policies.load_policy(directory, trusted="project")  # packaging runs its code
                    source, run_id = _upload_policy(store, directory, version.run_id)
                    standalone[digest] = _add_version(
                        store, name, source, run_id, digest, version.tags
                    )
        except InputError as error:  # its files or its user's modules are gone
            logger.warning("version %s of %s was not repackaged: %s", version.version, name, error)
        else:
            _set_successor(store, name, str(version.version), str(standalone[digest].version))
    return standalone, len(standalone) - initial_count


def _set_successor(store: Store, name: str, old_number: str, new_number: str) -> None:
    """Move the champion from an old version to its successor, and warn of its other aliases."""
    model = store.client.get_registered_model(name)
    if model.tags.get(MANAGED_CHAMPION_TAG) == old_number:
        store.client.set_registered_model_tag(name, MANAGED_CHAMPION_TAG, new_number)
    for alias, number in model.aliases.items():
        if str(number) == old_number and alias == CHAMPION:
            store.client.set_registered_model_alias(name, CHAMPION, new_number)
        elif str(number) == old_number:
            logger.warning("%s@%s needs riskzoo; version %s is standalone", name, alias, new_number)
    store.client.set_model_version_tag(name, old_number, SUCCESSOR_TAG, new_number)

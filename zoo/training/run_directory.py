"""The directory of a run: checkpoints during training, then the policy, its curve and run.json."""

import csv
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo import files, output_manifest
from zoo.config.overrides import flatten_tree
from zoo.errors import InputError
from zoo.policy import store
from zoo.provenance import fingerprint
from zoo.provenance.collector import SourceCollector
from zoo.provenance.fingerprint import Sources
from zoo.provenance.migrations import upgrade_record, upgrade_sources
from zoo.provenance.runtime import get_provenance
from zoo.training.spec import RunSpec

RECORD_FILE = "run.json"
CURVE_FILE = "curve.csv"
FINAL_CHECKPOINT_PATTERN = "checkpoint*.pt"
# These two files are in the checkpoint directory.
SETTINGS_FILE = "settings.json"
JOURNAL_FILE = "sources.jsonl"
SPLIT_KEY = "trained_on"  # in the origin of a policy trained on a dataset: its training episodes
DIGEST_COVERED_KEYS = ("task.log_keys.ends",)  # these matter only if they change task.digest
EMPTY_CURVE_COLUMNS = ("steps", "mean", "variance", "cvar")

# The names of sources that a study adds to each of its runs.
extra_source_names: ContextVar[Sequence[str]] = ContextVar("extra_source_names", default=())
_active_sources: dict[Path, Sources] = {}  # by the path of each directory that is locked for a run


def to_json(value: object) -> Any:
    """Return `value` as it would be read back from a JSON file."""
    try:
        return json.loads(json.dumps(value))
    except TypeError as error:
        raise InputError(
            f"settings are stored as JSON, so use a factory for objects: {error}"
        ) from None


def is_first_rank(spec: RunSpec) -> bool:
    """Return whether this process is rank 0, which is known before the process group exists."""
    variables = "RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"
    return not (spec.distributed and any(int(os.environ.get(name, 0)) for name in variables))


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / ".unfinished"

    @property
    def finished(self) -> bool:
        return (self.path / store.MANIFEST).exists()

    @property
    def has_checkpoints(self) -> bool:
        return any(self.checkpoints.glob("*.pt"))

    @property
    def has_results(self) -> bool:
        return (self.path / RECORD_FILE).exists()

    def get_marker(self) -> str:
        """Return the id of this training, which is created on first use and survives a resume."""
        path = self.checkpoints / "marker"
        if not path.exists():
            files.write_text(path, uuid.uuid4().hex)
        return path.read_text()

    def _read_settings(self) -> list[dict[str, Any]]:
        """Return the settings of the finished run, then of the unfinished run, where they exist."""
        settings = [store.read_manifest(self.path)["origin"]] if self.finished else []
        settings_file = self.checkpoints / SETTINGS_FILE
        if settings_file.exists() and self.has_checkpoints:
            settings.append(files.read_json(settings_file))
        return settings

    def read_sources(self) -> Sources:
        """Return the digests of the run's sources, which are empty for a run of release 0.2.0."""
        sources = (
            self.read_record().get("sources", {}) if self.finished and self.has_results else {}
        )
        if (journal := self.checkpoints / JOURNAL_FILE).exists() and not sources:
            for line in journal.read_text("utf-8").splitlines():
                with suppress(ValueError):  # SIGKILL may have truncated the last line
                    sources |= json.loads(line)
        return upgrade_sources({name: digest for name, digest in sources.items() if digest})

    def is_finished_at(self, spec: RunSpec) -> bool:
        """Return whether the run is finished at the budget of `spec`, whatever its settings."""
        return self.finished and self._read_settings()[0].get(spec.unit) == spec.budget

    def has_other_settings(self, spec: RunSpec) -> bool:
        return any(describe_differences(settings, spec) for settings in self._read_settings())

    def check_compatible(
        self, spec: RunSpec, allow_longer: bool = False, inputs: Sequence[str] = ()
    ) -> None:
        """Raise `InputError` if the directory has unrelated files, other settings or a stale run.

        Args:
            spec: The requested run.
            allow_longer: Whether a finished run may have a smaller budget than `spec`.
            inputs: The names of sources that the stored run must have.
        """
        stored_settings = self._read_settings()
        if not stored_settings:
            patterns = RECORD_FILE, CURVE_FILE, store.WEIGHTS, FINAL_CHECKPOINT_PATTERN
            conflicts = [path for pattern in patterns for path in self.path.glob(pattern)]
            has_started = (self.checkpoints / SETTINGS_FILE).exists() or self.has_checkpoints
            if self.path.is_file() or (conflicts and not has_started):
                raise InputError(f"{self.path} holds files that a run would overwrite")
            return
        if self.is_finished_at(spec):
            del stored_settings[1:]  # an extension of the run may be in progress
        elif (
            self.finished
            and allow_longer
            and stored_settings[0].get(spec.unit, spec.budget) < spec.budget
        ):
            finished_budget = stored_settings[0][spec.unit]
            stored_settings = [stored_settings[0] | {spec.unit: spec.budget}] + [
                settings
                for settings in stored_settings[1:]
                if settings.get(spec.unit) != finished_budget
            ]
        for index, settings in enumerate(stored_settings):
            state = "a finished" if self.finished and not index else "an unfinished"
            if differences := describe_differences(settings, spec):
                raise InputError(
                    f"{self.path} holds {state} run with {differences}. "
                    "Give its settings, delete it, or choose another directory"
                )
        sources = self.read_sources()
        if sources and (changed_sources := fingerprint.find_changes(sources, inputs)):
            raise build_stale_error(self.path, changed_sources)

    @contextmanager
    def lock_for_run(self, spec: RunSpec) -> Iterator[None]:
        """Lock the directory while the run trains, and record the run's sources."""
        collector = SourceCollector.from_run(spec).exclude_directory(self.path)
        collector.names.update(extra_source_names.get())
        with output_manifest.lock_directory(self.path):
            self.check_compatible(spec, allow_longer=True)  # again, now under the lock
            self.remove_checkpoints()
            earlier_sources = self.read_sources() if self._read_settings() else {}
            files.write_json(self.checkpoints / SETTINGS_FILE, to_json(spec.describe()))
            files.write_text(self.checkpoints / JOURNAL_FILE, json.dumps(earlier_sources) + "\n")
            try:
                with collector.track_sources(self._append_to_journal) as sources:
                    sources |= earlier_sources
                    _active_sources[self.path] = sources
                    yield
            except InputError:
                if not self.has_checkpoints:  # the input was rejected before any progress
                    shutil.rmtree(self.checkpoints)
                raise
            finally:
                _active_sources.pop(self.path, None)
            self.remove_checkpoints()

    def _append_to_journal(self, changes: Mapping[str, str | None]) -> None:
        with (self.checkpoints / JOURNAL_FILE).open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(changes) + "\n")

    def remove_checkpoints(self) -> None:
        """Remove the checkpoints of a finished run, but not those of an extension in progress."""
        if self.finished:
            budgets = [
                (settings.get("steps"), settings.get("episodes"))
                for settings in self._read_settings()
            ]
            if budgets[0] == budgets[-1]:
                shutil.rmtree(self.checkpoints, ignore_errors=True)

    def write_results(
        self, curve: Sequence[Mapping[str, float]], record: Mapping[str, object]
    ) -> None:
        """Write curve.csv and run.json. A column that a point lacks is blank in its row."""
        text = io.StringIO()
        columns = list(dict.fromkeys(name for point in curve for name in point))
        writer = csv.DictWriter(text, columns or EMPTY_CURVE_COLUMNS, lineterminator="\n")
        writer.writeheader()
        for point in curve:
            writer.writerow(
                {
                    column: int(value) if value % 1 == 0 else f"{value:.5g}"
                    for column, value in point.items()
                }
            )
        files.write_text(self.path / CURVE_FILE, text.getvalue())
        if (sources := _active_sources.get(self.path)) is not None:
            record = {**record, **get_provenance(), "sources": dict(sorted(sources.items()))}
        files.write_json(self.path / RECORD_FILE, record)

    def read_curve(self) -> list[dict[str, float]]:
        rows = csv.DictReader(io.StringIO((self.path / CURVE_FILE).read_text("utf-8")))
        return [{name: float(value) for name, value in row.items() if value} for row in rows]

    def read_record(self) -> dict[str, Any]:
        return upgrade_record(dict(files.read_json(self.path / RECORD_FILE)))


def build_stale_error(directory: Path, changed_sources: Sources) -> InputError:
    names = fingerprint.format_names(changed_sources)
    return InputError(
        f"{directory} holds a run of other code or data: {names} changed since. "
        "Delete it, or choose another directory"
    )


def describe_differences(stored_settings: Mapping[str, object], spec: RunSpec) -> str:
    """Describe how `stored_settings` differ from those of `spec`. Returns "" if they are equal."""
    # A setting that was added after the run was stored had the default value of its field.
    defaults = {
        "agent": type(spec.agent).model_construct().model_dump(mode="json"),
        "data": type(spec.data).model_construct().model_dump(mode="json"),
    }
    settings = {key: value for key, value in stored_settings.items() if key != SPLIT_KEY}
    stored = flatten_tree(defaults) | flatten_tree(settings)
    requested = flatten_tree(to_json(spec.describe()))
    changed_keys = [
        key
        for key in requested | stored
        if stored.get(key) != requested.get(key) and key not in DIGEST_COVERED_KEYS
    ]
    changed_keys = ["name"] if "name" in changed_keys else changed_keys
    if changed_keys == ["task.digest"]:
        return f"an earlier content of the log {spec.task.name}"
    return "; ".join(f"{key}={stored.get(key)}, not {requested.get(key)}" for key in changed_keys)

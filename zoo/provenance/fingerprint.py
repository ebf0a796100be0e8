"""Defines staleness: a result is stale once any of its sources has changed.

`Sources` gives a digest for each name, which is one of:

    behavior:ppo       the behavior version of one of riskzoo's components
    module:shop        a module of the user's, without comments and docstrings
    object:Shop        a class or a function that was defined in a notebook
    task:Shop-v0       the Gymnasium registration of an environment id
    policy:runs/old    a policy directory, or a URI of the registry
    file:prices.csv    a file, or a directory with all of its content
    listing:data       the names in a directory
    recorded:a.parquet a dataset that a study recorded, by the sources of the recording

Any other dataset is identified by a digest of its content, which is among a run's settings.
"""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import gymnasium

from zoo import files, plugins
from zoo.errors import ZooError
from zoo.policy import store
from zoo.provenance import digests
from zoo.provenance.behavior import get_behavior_version
from zoo.provenance.migrations import downgrade_recording_sources, upgrade_sources

type Sources = dict[str, str]

PACKAGE_DIRECTORY = Path(__file__).parents[1]


def _hash_module(name: str) -> str:
    path = digests.locate_module(name)
    return digests.hash_file(path) if path else digests.MISSING


def _hash_object(name: str) -> str:
    """Hash the bytecode of `name` in a `__main__` without a file, and the globals that it uses."""
    namespace = vars(sys.modules["__main__"])
    descriptions: dict[str, object] = {}
    pending_names = [name]

    def describe_value(value: object) -> object:
        value = getattr(value, "fget", getattr(value, "__func__", value))
        if isinstance(value, CodeType):
            pending_names.extend(value.co_names)
            return [value.co_code.hex(), value.co_names, list(map(describe_value, value.co_consts))]
        if inspect.isfunction(value) and value.__module__ == "__main__":
            return [
                describe_value(value.__code__),
                describe_value(value.__defaults__),
                describe_value(value.__kwdefaults__),
            ]
        if inspect.isclass(value) and value.__module__ == "__main__":
            pending_names.extend(base.__name__ for base in value.__bases__)
            return describe_value(
                {key: item for key, item in vars(value).items() if key[:3] != "__d"}
            )
        if isinstance(value, Mapping | list | tuple):
            return list(map(describe_value, value.items() if isinstance(value, Mapping) else value))
        if hasattr(value, "__array__") and not inspect.isclass(value):
            return value.__array__().tolist()
        return value if isinstance(value, str | int | float | None) else type(value).__name__

    while pending_names:
        if (key := pending_names.pop()) in namespace and key not in descriptions:
            descriptions[key] = describe_value(namespace[key])
    return digests.hash_value(descriptions)


def _hash_registration(env_id: str) -> str:
    if (env_spec := gymnasium.registry.get(env_id)) is None:
        return digests.MISSING
    wrappers = [(wrapper.entry_point, wrapper.kwargs) for wrapper in env_spec.additional_wrappers]
    fields = [env_spec.entry_point, env_spec.kwargs, env_spec.max_episode_steps, wrappers]
    return digests.hash_value(to_json_value(fields))


def to_json_value(value: object) -> Any:
    """Convert `value` to JSON values, with import paths in place of objects' memory addresses."""
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json_value, value))
    if isinstance(value, str | int | float | None | Path):
        return str(value) if isinstance(value, Path) else value
    if isinstance(value, partial):
        return to_json_value([value.func, value.args, value.keywords])
    if hasattr(value, "__array__") and not inspect.isclass(value):
        return value.__array__().tolist()
    return plugins.get_import_path(value if hasattr(value, "__qualname__") else type(value))


def _hash_policy(reference: str) -> str:
    from zoo.tracking.loading import open_policy_directory

    try:
        with open_policy_directory(reference) as directory:
            return store.hash_policy(directory)
    except ZooError, OSError:
        return digests.MISSING


def get_note_path(dataset_path: Path) -> Path:
    """Return the path of the file that stores the sources of a recorded dataset."""
    return dataset_path.with_name(f".{dataset_path.name}.json")


def _hash_recorded_dataset(name: str) -> str:
    """Hash a dataset by its sources, since another processor may round its values differently.

    A dataset that was edited after its recording is hashed by its content.
    """
    content_digest = digests.hash_file(Path(name))
    note_path = get_note_path(Path(name))
    note = files.read_json(note_path) if note_path.exists() else {}
    if note.pop("file", None) != content_digest:
        return content_digest
    return digests.hash_value(note | {"sources": downgrade_recording_sources(note["sources"])})


HASH_FUNCTIONS: dict[str, Callable[[str], str]] = {
    "behavior": lambda name: str(get_behavior_version(name)),
    "module": _hash_module,
    "object": _hash_object,
    "task": _hash_registration,
    "policy": _hash_policy,
    "file": lambda name: digests.hash_tree(Path(name).absolute()),
    "listing": lambda name: digests.hash_listing(Path(name)),
    "recorded": _hash_recorded_dataset,
}


def compute_digest(name: str) -> str:
    """Return the current digest of the source `name`, such as "file:prices.csv"."""
    source_type, _, identifier = name.partition(":")
    return HASH_FUNCTIONS[source_type](identifier)


def find_changes(
    recorded: Mapping[str, str], required: Iterable[str] = (), now: Sources | None = None
) -> Sources:
    """Find the sources that have changed since they were recorded.

    Args:
        recorded: The stored digests, by source name.
        required: Names that count as changed if `recorded` lacks them.
        now: A cache of current digests, which this call extends.

    Returns:
        The current digest of each changed source.
    """
    recorded = upgrade_sources(recorded)
    names = sorted({*recorded, *required})
    now = {} if now is None else now
    now |= {name: compute_digest(name) for name in names if name not in now}
    return {name: now[name] for name in names if now[name] != recorded.get(name)}


def merge_sources(records: Iterable[Mapping[str, str]]) -> Sources:
    """Merge the sources of several results. A source with two different digests is always stale."""
    sources: Sources = {}
    for record in records:
        for name, digest in upgrade_sources(record).items():
            if sources.setdefault(name, digest) != digest:
                sources[name] = "changed meanwhile"
    return dict(sorted(sources.items()))


def format_names(names: Iterable[str]) -> str:
    """Format source names for a message, with the user's first, since they change more often."""
    sorted_names = sorted(names, key=lambda name: name.startswith("behavior:"))
    labels = [
        name.replace("behavior:", "the behavior_version of:").replace(":", " ", 1)
        for name in sorted_names
    ]
    return ", ".join(labels[:3]) + (f" and {len(labels) - 3} more" if len(labels) > 3 else "")


def get_source_name(path: Path, source_type: str = "file") -> str:
    """Name `path` relative to the working directory if possible, so that a project can move."""
    path = path.absolute()
    is_in_project = path.is_relative_to(Path.cwd())
    return f"{source_type}:{(path.relative_to(Path.cwd()) if is_in_project else path).as_posix()}"

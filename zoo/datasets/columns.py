"""Matching the columns of a table to the `log.*` keys."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from zoo.datasets.keys import DatasetKeys
from zoo.errors import InputError

type ColumnMapping = dict[str, list[int]]  # the header indices of each key that has columns

DEFAULT_PATTERNS = {
    "episode": "episodes?(_?id)?",
    "reward": "rewards?",
    "observations": "obs.*",
    "actions": "action(?!_?mask).*",
    "step": "(time_?)?steps?|t",
    "time": "time(stamp)?|date(time)?",
    "terminated": "terminated|terminals?|terminations?|dones?",
    "truncated": "truncated|truncations?|timeouts?",
    "cost": "costs?",
    "probability": "probability",
    "masks": "action_?mask.*",
}
REQUIRED_KEYS = ("episode", "reward", "observations", "actions")
VECTOR_KEYS = ("observations", "actions", "masks")
# Columns such as obs_next or action_prob have the prefix of a vector, but are not components of it.
AMBIGUOUS_COMPONENT = re.compile(r"next|prev|prob|propensity|reward|(^|_)id$")
# A single match is tested less strictly: action_id is the action, obs_prevalence the observation.
AMBIGUOUS_SINGLE_MATCH = re.compile(
    r"_(next|prev|previous|probs?|probability|propensity|reward)(_|$)"
)
# A name must have a separator, a digit or nothing after its prefix. observed_reward is a near miss.
PREFIXES = {"observations": "obs|observations?", "actions": "actions?", "masks": "action_?masks?"}


def normalize_name(name: str) -> str:
    """Fold the letter case of a column name, and replace its word separators with `_`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def match_columns(header: Sequence[str], keys: DatasetKeys, key: str) -> list[int]:
    """Return the indices of the columns that `log.KEY` names, or else its default pattern."""
    setting = getattr(keys, key)
    names = [normalize_name(name) for name in header]
    if setting is None:
        return _sort_numerically(names, _search_names(DEFAULT_PATTERNS[key], names))
    indices_by_name = defaultdict(list)
    for index, name in enumerate(names):
        indices_by_name[name].append(index)
    matches: list[int] = []
    for requested_name in [setting] if isinstance(setting, str) else setting or []:
        literals = normalize_name(requested_name).split("*")
        if len(literals) == 1:
            indices = indices_by_name[literals[0]]
        else:
            indices = _search_names(".*".join(map(re.escape, literals)), names)
        if not indices:
            raise InputError(f"log.{key} names '{requested_name}', but {_describe_header(header)}")
        matches += _sort_numerically(names, indices)
    return matches


def find_columns(header: Sequence[str], keys: DatasetKeys) -> ColumnMapping:
    """Map each key to its columns. A missing or ambiguous column raises `InputError`."""
    columns = {key: match_columns(header, keys, key) for key in DEFAULT_PATTERNS}
    explicit_keys = {key for key in columns if getattr(keys, key)}
    for key in columns.keys() - explicit_keys:
        # An observation column may also be the column that orders the rows.
        owners = explicit_keys - {"observations"} if key in ("step", "time") else explicit_keys
        reserved = {index for owner in owners for index in columns[owner]}
        columns[key] = [index for index in columns[key] if index not in reserved]
    if columns["step" if keys.time is None else "time"]:
        del columns["time" if keys.time is None else "step"]
    for key, indices in columns.items():
        names = [header[index] for index in indices]
        if not names and key in REQUIRED_KEYS:
            raise InputError(
                f"no column holds the {key}: {_describe_header(header)}; name it with "
                f"log.{key}=NAME"
            )
        if len(set(map(normalize_name, names))) < len(names):
            raise InputError(
                f"the {key} would come from {_format_names(names)}, where a name repeats"
            )
        is_default = getattr(keys, key) is None
        if is_default and key in VECTOR_KEYS:
            _check_near_misses(key, names)
        if _is_ambiguous(key, names, is_default):
            raise InputError(
                f"it is ambiguous which of the columns {_format_names(names)} hold the {key}; "
                f"specify them with log.{key}={'NAME,NAME' if key in VECTOR_KEYS else 'NAME'}"
            )
    return {key: indices for key, indices in columns.items() if indices}


def _check_near_misses(key: str, names: list[str]) -> None:
    """Raise for a column whose name only resembles the default names of the vector `key`."""
    pattern = re.compile(rf"({PREFIXES[key]})([\W\d_]|$)")
    near_misses = [name for name in names if not pattern.match(normalize_name(name))]
    if len(names) == 1 and AMBIGUOUS_SINGLE_MATCH.search(normalize_name(names[0])):
        near_misses = names
    if near_misses:
        raise InputError(
            f"it is ambiguous whether the {key} include {_format_names(near_misses)}; name their "
            f"columns with log.{key}=NAME,NAME"
        )


def _is_ambiguous(key: str, names: list[str], is_default: bool) -> bool:
    if key not in VECTOR_KEYS:
        return len(names) > 1
    if not is_default or len(names) < 2:
        return False
    normalized_names = set(map(normalize_name, names))
    if any(map(AMBIGUOUS_COMPONENT.search, normalized_names)):
        return True
    stems = set(map(_strip_number, normalized_names))
    # Beside `action_2` or `action_cost`, `action` may be the whole action or one component.
    bare_names = {"action", "actions"}
    return key == "actions" and bool(
        bare_names & normalized_names or (bare_names & stems and len(stems) > 1)
    )


def _search_names(pattern: str, names: list[str]) -> list[int]:
    return [index for index, name in enumerate(names) if re.fullmatch(pattern, name, re.DOTALL)]


def _strip_number(name: str) -> str:
    return re.sub(r"[\W_]*\d+\W*$", "", name)


def _sort_numerically(names: list[str], indices: list[int]) -> list[int]:
    """Sort `indices` by number if their names differ only in a numeric suffix."""
    if len({_strip_number(names[index]) for index in indices}) > 1:
        return indices
    return sorted(indices, key=lambda index: list(map(int, re.findall(r"\d+", names[index]))))


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:20]) + ", ..." * (len(names) > 20)


def _describe_header(header: Sequence[str]) -> str:
    description = f"the columns are {_format_names(header)}"
    if any("\\x" in name for name in header):
        description += " (the file is not UTF-8; give log.encoding=cp1252 or the like)"
    return description

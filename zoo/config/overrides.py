"""Parsing and merging layers of settings, from `key=value` arguments and YAML files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zoo.config import yaml_input
from zoo.errors import InputError

Tree = dict[str, Any]


@contextmanager
def error_context(source: object) -> Iterator[None]:
    """Prefix input errors with `source`, which is a file or an argument."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {' '.join(str(error).split())}") from None


def read_yaml(path: Path) -> Tree:
    """Read a YAML file that is a mapping or is empty."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with error_context(path), path.open("rb") as stream:
        content = yaml_input.load(stream.read(yaml_input.MAX_BYTES + 1))
        if not isinstance(content, dict | None):
            raise InputError("expected keys and values")
    return content or {}


def parse_words(words: Iterable[str]) -> Tree:
    """Parse `key=value` arguments into nested dicts. The values are YAML."""
    values: Tree = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not (equals and all(key.split("."))):
            raise InputError(f"'{word}' is not of the form key=value")
        if key in values:
            raise InputError(f"the key '{key}' is given twice")
        with error_context(word if len(word) < 80 else key):
            values[key] = yaml_input.load_value(key, text)
    return merge_layers(values)


def merge_layers(*layers: Mapping[str, object]) -> Tree:
    """Merge `layers` recursively, with later layers overriding earlier ones.

    A dotted key at the top level of a layer expands to nested keys. An empty section is ignored.
    """
    merged: Tree = {}
    for layer in layers:
        _reject_duplicate_keys(layer)
        for key, value in layer.items():
            root_key, *nested_keys = str(key).split(".")
            if len(nested_keys) > yaml_input.MAX_DEPTH:
                raise InputError(f"a key is nested more than {yaml_input.MAX_DEPTH} deep")
            for nested_key in reversed(nested_keys):
                value = {nested_key: value}
            if value is not None or not isinstance(merged.get(root_key), Mapping):
                merged[root_key] = _merge_values(merged.get(root_key), value)
    return merged


def _reject_duplicate_keys(layer: Mapping[str, object]) -> None:
    """Raise if `layer` has a key in both its dotted and its nested form."""
    items = [pair for item in layer.items() for pair in flatten_tree(dict([item])).items()]
    for key, count in Counter(key for key, _ in items).items():
        if count > 1:
            *parents, name = key.split(".")
            nested = "".join(f"{parent}: {{" for parent in parents)
            nested += f"{name}: {dict(items)[key]}" + "}" * len(parents)
            raise InputError(f"the key '{key}' is given twice; keep only its nested form, {nested}")


def _merge_values(old: object, new: object) -> object:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    updates = new
    for key in old:
        if "." in str(key) and key not in updates:
            updates = _convert_to_dotted(updates, str(key))
    return {**old, **{key: _merge_values(old.get(key), value) for key, value in updates.items()}}


def _convert_to_dotted(tree: Mapping[str, object], dotted_key: str) -> Mapping[str, object]:
    """Return `tree` with `{a: {b: 1}}` as `{a.b: 1}`, for a `dotted_key` of "a.b"."""
    root_key, _, nested_key = dotted_key.partition(".")
    subtree = tree.get(root_key)
    if not isinstance(subtree, Mapping):
        return tree
    subtree = _convert_to_dotted(subtree, nested_key)
    if nested_key not in subtree:
        return tree
    converted = {key: value for key, value in tree.items() if key != root_key}
    remainder = {key: value for key, value in subtree.items() if key != nested_key}
    if remainder:
        converted[root_key] = remainder
    return converted | {dotted_key: subtree[nested_key]}


def flatten_tree(tree: Mapping[str, object], prefix: str = "") -> Tree:
    """Convert nested mappings to one dict with dotted keys, each starting with `prefix`."""
    flat: Tree = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten_tree(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat

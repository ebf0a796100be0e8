"""Converts arbitrary keys and values into those that every MLflow backend accepts."""

import hashlib
import posixpath
import re
from functools import cache

MAX_KEY_LENGTH = 250  # also of a run's name
MAX_VALUE_LENGTH = 6000


def _append_hash(prefix: str, original: str, max_length: int) -> str:
    """Truncate `prefix` and append a hash of `original`, so that distinct inputs stay distinct."""
    suffix = "-" + hashlib.sha256(original.encode(errors="surrogatepass")).hexdigest()[:8]
    return prefix[: max_length - len(suffix)] + suffix


@cache
def escape_key(key: str) -> str:
    """Convert `key` into a valid name of a parameter, metric or tag.

    Args:
        key: Any string. MLflow rejects a whole batch if one name is not a normalized relative path.

    Returns:
        `key` if it is valid. Otherwise `key` with `_` for each invalid character, and a hash.
    """
    is_normalized = posixpath.normpath(key) == key and not re.match(r"/|\.\.|\.$", key)
    if is_normalized and len(key) <= MAX_KEY_LENGTH and re.fullmatch(r"[\w/. -]+", key):
        return key
    segments = re.sub(r"[^\w/. -]|(?<!\w)\.", "_", key).split("/")
    return _append_hash("/".join(filter(None, segments)), key, MAX_KEY_LENGTH)


def escape_value(value: object, max_length: int = MAX_VALUE_LENGTH) -> str:
    """Convert `value` into text that a database column of `max_length` characters accepts.

    Args:
        value: Any object. NUL characters and lone surrogates become backslash escapes.
        max_length: Longer text is truncated, and ends with a hash of the whole.

    Returns:
        The text.
    """
    text = str(value).replace("\0", r"\x00").encode(errors="backslashreplace").decode()
    return text if len(text) <= max_length else _append_hash(text, text, max_length)

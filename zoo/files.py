"""Atomic file writes, so that a crash or a full disk never leaves a truncated file."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from zoo.errors import InputError


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a stream whose content replaces `path` only after all of it is synced to disk.

    It then removes the temporary files of other writers of `path`: those that were killed, and
    concurrent ones such as other ranks, whose writes this one supersedes.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    original_version = _get_version(path)
    partial_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial_path.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        # Listed before the rename, so that a writer that starts after it keeps its file.
        superseded_paths = _list_partial_files(path)
        try:
            partial_path.replace(path)
        except FileNotFoundError:
            if _get_version(path) in (None, original_version):
                raise
            return  # a concurrent writer finished first
        for superseded_path in superseded_paths:
            with suppress(OSError):
                superseded_path.unlink()
    finally:
        partial_path.unlink(missing_ok=True)


def _get_version(path: Path) -> tuple[int, int] | None:
    """Return a value that changes when the file is replaced, or None if there is no file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns


def _list_partial_files(path: Path) -> list[Path]:
    pattern = re.compile(rf"\.{re.escape(path.name)}\.[0-9a-f]+\.partial")
    with os.scandir(path.parent) as entries:
        return [Path(entry) for entry in entries if pattern.fullmatch(entry.name)]


def hash_content(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def check_not_exists(path: Path) -> None:
    if path.exists():
        raise FileExistsError(f"{path} exists already; delete it or choose another name")


def write_bytes(path: Path, content: bytes) -> None:
    with open_atomic(path) as stream:
        stream.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def check_format_version(source: Path | str, version: int, max_version: int) -> None:
    """Raise an `InputError` if the format `version` of `source` is newer than `max_version`."""
    if version > max_version:
        raise InputError(
            f"{source} has format version {version}, but this riskzoo reads up to {max_version}; "
            "upgrade riskzoo"
        )

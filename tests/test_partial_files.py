"""A killed writer's temporary file is removed by the next writer of the same path."""

import subprocess
import sys
from pathlib import Path

import pytest

import zoo
from zoo import files

KILLED_WRITER = """
import os, pathlib, sys
from zoo import files
with files.open_atomic(pathlib.Path(sys.argv[1])):
    os._exit(9)
"""


def list_names():
    return sorted(path.name for path in Path().iterdir())


def kill_writer(name):
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, name]).returncode == 9
    assert list(Path().glob(f".{name}.*.partial"))


def test_record_removes_the_file_of_a_killed_run():
    kill_writer("log.parquet")
    zoo.record("optimal", "zoo/TwoFlips-v0", episodes=5, out="log.parquet")
    assert list_names() == ["log.parquet"]


def test_only_the_temporary_files_of_the_same_path_are_removed():
    unrelated_names = [
        ".a[1].json.gz.77.partial",
        ".a[1].json.notes.partial",
        ".a1.json.77.partial",
    ]
    for name in [*unrelated_names, ".a[1].json.77.partial", ".a[1].json.0f3a9c21.partial"]:
        Path(name).touch()
    files.write_json(Path("a[1].json"), 1)
    assert list_names() == sorted([*unrelated_names, "a[1].json"])


def test_concurrent_writers_both_succeed_and_leave_one_whole_file():
    path = Path("weights")
    with files.open_atomic(path) as stream:
        stream.write(b"slow")
        files.write_bytes(path, b"fast")
    assert (path.read_bytes(), list_names()) == (b"fast", ["weights"])


def test_a_write_that_was_lost_for_another_reason_is_an_error():
    path = Path("weights")
    files.write_bytes(path, b"old")
    with pytest.raises(FileNotFoundError), files.open_atomic(path):
        next(Path().glob(".*.partial")).unlink()

"""A cache on disk of the evaluations of neural policies, so that each one runs only once."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from zoo import files
from zoo.provenance import fingerprint
from zoo.provenance.fingerprint import Sources
from zoo.studies.scoring import SOURCES_FILE

type Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class ScoreCache:
    """A subdirectory for each key, which is a digest of a policy and its evaluation settings."""

    directory: Path

    def load_entry(self, key: str, digest_cache: Sources) -> tuple[Tables, Sources] | None:
        """Return the tables and sources under `key`, or None if they are missing or stale."""
        sources_path = self.directory / key / SOURCES_FILE
        if not sources_path.exists():
            return None
        sources = files.read_json(sources_path)
        if fingerprint.find_changes(sources, (), digest_cache):
            return None
        table_paths = sorted(sources_path.parent.glob("*.parquet"))
        return {path.stem: pd.read_parquet(path) for path in table_paths}, sources

    def save_entry(self, key: str, tables: Tables, sources: Sources) -> None:
        entry = self.directory / key
        shutil.rmtree(entry, ignore_errors=True)
        for name, table in tables.items():
            files.write_bytes(entry / f"{name}.parquet", table.to_parquet(compression="zstd"))
        files.write_json(entry / SOURCES_FILE, sources)  # This file marks a complete entry.

    def retain_keys(self, keys: Collection[str]) -> None:
        for entry in self.directory.glob("*"):
            if entry.name not in keys:
                shutil.rmtree(entry)

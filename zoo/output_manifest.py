"""Ownership of outputs: a command locks its directory, and changes only files that it wrote."""

import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from zoo import files
from zoo.errors import InputError

OUTPUT_MANIFEST = ".written.json"
LOCK_FILE = ".zoo.lock"
LOCK_TIMEOUT_SECONDS = 3  # long enough for a command that is exiting to release the lock

logger = logging.getLogger(__name__)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against other commands. If it is new and stays empty, it is removed."""
    if directory.is_file():
        raise InputError(f"{directory} is a file; choose a directory")
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / LOCK_FILE, timeout=LOCK_TIMEOUT_SECONDS).acquire()
    except Timeout:
        raise InputError(f"{directory} is in use by another process; wait for it to end") from None
    try:
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):  # on Windows the file is open, and the lock deletes it
                    (directory / LOCK_FILE).unlink()
    finally:
        with suppress(OSError):
            for path in created_directories:
                path.rmdir()


@dataclass(frozen=True)
class OutputManifest:
    """The files that one command or stage writes.

    Attributes:
        root: The directory that contains the files.
        manifest_path: The JSON file of their relative paths and digests.
        list_legacy_files: Lists the files that release 0.2.0, which wrote no manifest, would have
            written.
        backup_directory: Where a legacy file is copied before it is replaced, since nothing shows
            whether it was edited.
    """

    root: Path
    manifest_path: Path
    list_legacy_files: Callable[[], Iterable[Path]] = tuple
    backup_directory: Path | None = None

    def _read_digests(self) -> dict[Path, list[str]]:
        """Read each file's recorded digests, ignoring paths outside `root`."""
        if not self.manifest_path.exists():
            return {}
        return {
            self.root / name: digests.split()
            for name, digests in files.read_json(self.manifest_path).items()
            if not (Path(name).is_absolute() or ".." in Path(name).parts)
        }

    def _write_digests(self, digests: dict[Path, list[str]]) -> None:
        entries = {
            path.relative_to(self.root).as_posix(): " ".join(file_digests)
            for path, file_digests in digests.items()
        }
        files.write_json(self.manifest_path, dict(sorted(entries.items())))

    def _list_owned_files(self) -> set[Path]:
        """List the existing files that this command wrote, except those known to be edited."""
        if not self.manifest_path.exists():
            return {path for path in self.list_legacy_files() if path.is_file()}
        return {
            path
            for path, digests in self._read_digests().items()
            if path.is_file() and files.hash_content(path) in digests
        }

    def check(self, paths: Iterable[Path]) -> None:
        """Raise an `InputError` if writing `paths` would replace a user's file or edits."""
        for path in sorted(set(filter(Path.exists, paths)) - self._list_owned_files()):
            is_recorded = path in self._read_digests()
            reason = "was edited" if is_recorded else "was not written by this command"
            raise InputError(
                f"{path} {reason}, and would be replaced; move it away, or choose another directory"
            )

    @contextmanager
    def publish(self, keep: Callable[[Path], bool] = lambda path: False) -> Iterator[Path]:
        """Yield an empty staging directory, and move its files into `root` on success.

        An earlier output that is not written again is removed, unless `keep(path)` is true.
        """
        staging_directory = self.manifest_path.with_suffix(".partial")
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(parents=True)
        try:
            yield staging_directory
            self._move_staged_files(staging_directory, keep)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def _move_staged_files(self, staging_directory: Path, keep: Callable[[Path], bool]) -> None:
        sources = {
            self.root / source.relative_to(staging_directory): source
            for source in staging_directory.rglob("*")
            if source.is_file()
        }
        new_digests = {path: [files.hash_content(source)] for path, source in sources.items()}
        unchanged_paths = {
            path
            for path in sources
            if path.is_file() and [files.hash_content(path)] == new_digests[path]
        }
        changed_paths = sources.keys() - unchanged_paths
        self.check(changed_paths)
        for path in sources:
            path.parent.mkdir(parents=True, exist_ok=True)
        old_digests = {path: [files.hash_content(path)] for path in self._list_owned_files()}
        retained_digests = {
            path: old_digests[path] for path in old_digests.keys() - sources.keys() if keep(path)
        }
        outdated_paths = old_digests.keys() - retained_digests.keys() - unchanged_paths
        self._back_up_legacy_files(outdated_paths)
        # Record both versions until all files are moved, so that none looks edited after a crash.
        self._write_digests(
            {
                path: old_digests.get(path, []) + new_digests.get(path, [])
                for path in old_digests | new_digests
            }
        )
        for path in outdated_paths:
            path.unlink()
        for path in changed_paths:
            shutil.move(sources[path], path)
        self._write_digests(retained_digests | new_digests)
        for directory in {path.parent for path in outdated_paths} - {self.root}:
            with suppress(OSError):
                directory.rmdir()

    def _back_up_legacy_files(self, paths: set[Path]) -> None:
        if not self.backup_directory or not paths or self.manifest_path.exists():
            return
        for path in paths:
            backup_path = self.backup_directory / path.relative_to(self.root)
            files.write_bytes(backup_path, path.read_bytes())
        logger.info(
            "what riskzoo 0.2.0 wrote in %s is kept in %s", self.root, self.backup_directory
        )

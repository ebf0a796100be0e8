"""`zoo init`: a new project in which `dvc repro` runs."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

from zoo.errors import InputError, build_unknown_error
from zoo.pipeline.project import STUDY_DIRECTORY, Project
from zoo.pipeline.stages import write_stages

PACKAGE_DIRECTORY = Path(__file__).parent
# The template stores these without their dots, so that they have no effect inside the package.
DOTFILES = ("gitignore", "gitattributes", "dvcignore")


def find_bundled_studies() -> dict[str, Path]:
    """Return the study files by name, from a wheel's package or from the root of a checkout."""
    directory = PACKAGE_DIRECTORY / "bundled"
    if not directory.exists():
        directory = PACKAGE_DIRECTORY.parents[1] / STUDY_DIRECTORY
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def create_project(directory: Path, studies: Sequence[str] = ()) -> None:
    """Create a git and DVC project in an empty directory, with the bundled `studies` added."""
    study_files = find_bundled_studies()
    for name in set(studies) - study_files.keys():
        raise build_unknown_error("study", name, study_files)
    if directory.is_file() or (directory.exists() and any(directory.iterdir())):
        raise InputError(f"{directory} is not empty")
    shutil.copytree(PACKAGE_DIRECTORY / "template", directory, dirs_exist_ok=True)
    for name in DOTFILES:
        (directory / name).rename(directory / f".{name}")
    for name in studies:
        shutil.copy(study_files[name], directory / STUDY_DIRECTORY)
    variables = {**os.environ, "DVC_NO_ANALYTICS": "1"}
    for program in ["git"], [sys.executable, "-m", "dvc"]:
        subprocess.run([*program, "init", "--quiet"], cwd=directory, check=True, env=variables)
    (directory / "dvcconfig").replace(directory / ".dvc" / "config")
    with chdir(directory):
        write_stages(Project.open())

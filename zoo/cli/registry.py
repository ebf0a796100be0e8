"""Commands for the model registry."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from zoo.cli import options as opt
from zoo.errors import InputError

app = typer.Typer()


@app.command()
def register(
    directory: Annotated[
        Path | None, Argument(help="A policy directory. Default: the project's.")
    ] = None,
    name: Annotated[str | None, Option(help="The name of its model. Default: AGENT-TASK.")] = None,
    move_champion: Annotated[
        bool, Option("--move-champion", help="Move the alias, whoever set it.")
    ] = False,
    allow_unmet: Annotated[
        bool,
        Option(
            "--allow-unmet-constraints",
            help="Let this policy be the champion although a constraint was not shown to hold.",
        ),
    ] = False,
    trusted: opt.Trusted = False,
) -> None:
    """Add policies to the MLflow registry. Existing versions are not duplicated."""
    from zoo.pipeline.project import PARAMS_FILE, Project
    from zoo.pipeline.steps import register_project
    from zoo.studies.register import register_directory
    from zoo.tracking.registry import repackage_all
    from zoo.tracking.store import has_store, open_store

    if directory is not None:
        model, added_count = register_directory(
            directory, name, move_champion, allow_unmet, opt.get_trust(trusted)
        )
        print(f"registered {model}: {added_count} new")
        return
    if name is not None:
        raise InputError("--name needs the directory of one policy")
    if allow_unmet:
        raise InputError("--allow-unmet-constraints needs the directory of one policy")
    if PARAMS_FILE.exists() or not has_store():
        for line in register_project(Project.open(), move_champion):
            print(line)
    with open_store() as store:
        for model, added_count in repackage_all(store):
            print(f"registered {model}: {added_count} new")

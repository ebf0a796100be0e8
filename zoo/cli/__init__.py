"""The `zoo` command. Each subcommand imports its modules lazily, so that `--help` is fast."""

import logging
import sys

import typer

from zoo.cli import deploy, evaluation, logs, pipeline, registry, studies, training
from zoo.errors import ZooError

app = typer.Typer(
    help="Risk-sensitive reinforcement learning: train, evaluate, compare and deploy policies.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command_module in training, evaluation, logs, studies, pipeline, registry, deploy:
    app.add_typer(command_module.app)


def main() -> None:
    logger = logging.getLogger("zoo")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app()
    except (ZooError, OSError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        sys.exit(1)

"""Commands that train a policy and list the agents."""

from typing import Annotated

import typer
from typer import Argument

from zoo.cli import options as opt

app = typer.Typer()


@app.command()
def train(
    agent: Annotated[str, Argument(help="A name from zoo list, or my_module:MyAgent.")],
    env: opt.Env,
    out: opt.Out,
    arguments: opt.Overrides = None,
) -> None:
    """Train a policy. The same command continues an interrupted run."""
    from zoo.config.overrides import parse_words
    from zoo.training.command import train_spec
    from zoo.training.resolve import resolve_run

    train_spec(resolve_run(agent, env, parse_words(arguments or [])), out)


@app.command("list")
def print_catalog(
    agent: Annotated[str | None, Argument(help="Show this agent's settings.")] = None,
    env: Annotated[str, Argument(help="With their defaults on this environment.")] = "CartPole-v1",
) -> None:
    """List the agents, bundled environments and registered models, or one agent's settings."""
    from zoo.training import listing

    sections = listing.format_settings(agent, env) if agent else listing.format_catalog()
    for heading, pairs in sections.items():
        print(heading)
        opt.print_pairs(pairs)

"""Arguments and output that several commands share."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from zoo.files import check_not_exists as check_not_exists

if TYPE_CHECKING:
    from zoo.policy.trust import Trust

Env = Annotated[str, Argument(help="A Gymnasium id, my_module:MyEnv-v0 or my_module:MyEnv.")]
PolicyReference = Annotated[str, Argument(help="A policy directory, or models:/NAME@champion.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[key=value]...", help="Settings.")]
EnvOverrides = Annotated[
    list[str] | None, Argument(metavar="[env.key=value]...", help="The environment's keywords.")
]
Out = Annotated[Path, Option(help="The output directory.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]
Alpha = Annotated[float, Option(help="The mass of the lower tail, for VaR and CVaR.")]
Seed = Annotated[int, Option(help="The seed of the episodes.")]
Risk = Annotated[
    str | None, Option(help="The measure that a quantile policy acts on, as cvar:0.1.")
]
Torso = Annotated[str | None, Option(help="my_module:MyTorso, if the policy was trained with one.")]
Trusted = Annotated[
    bool, Option("--trusted", help="Allow any import or call that the stored policy names.")
]
PolicySeed = Annotated[
    int | None, Option(help="The seed of the policy, if the directory has several.")
]
Threads = Annotated[
    int | None,
    Option(min=1, help="The most cores that step the environment, also with a policy of your own."),
]
Deterministic = Annotated[
    bool | None,
    Option("--deterministic/--sampled", help="Default: as the environment or the policy declares."),
]
MaxSteps = Annotated[
    int | None, Option(help="Truncate the episodes of an environment without a time limit.")
]
Workers = Annotated[
    int | None, Option(min=1, envvar="ZOO_WORKERS", help="Worker processes. Default: one per core.")
]
Gpus = Annotated[
    int, Option(min=0, envvar="ZOO_GPUS", help="Give each of this many GPUs its own seeds.")
]
Cluster = Annotated[
    str | None, Option(envvar="ZOO_CLUSTER", help="The address of a Dask scheduler.")
]


@contextmanager
def print_result(as_json: bool) -> Iterator[dict[str, object]]:
    """Print the dict that the block fills in, and redirect other output to standard error."""
    result: dict[str, object] = {}
    with redirect_stdout(sys.stderr):
        yield result
    if as_json:
        print_json(result)
    else:
        print_pairs({key: value for key, value in result.items() if value is not None})


def print_json(result: Mapping[str, object]) -> None:
    """Print `result` with null for each non-finite number, which JSON cannot represent."""
    print(json.dumps(_replace_non_finite(result)))


def _replace_non_finite(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_pairs(pairs: Mapping[str, object]) -> None:
    width = max(map(len, pairs), default=0)
    for key, value in pairs.items():
        text = f"{value:.6g}" if isinstance(value, float) else value
        print(f"  {key:{width}}  {text}")


def parse_task_keys(arguments: list[str] | None, *extra_keys: str) -> dict[str, Any]:
    """Parse `key=value` arguments, of which only `env.KEYWORD` and `extra_keys` are allowed."""
    from zoo.config.overrides import parse_words
    from zoo.errors import InputError, build_unknown_error

    keys = {"env": {}, **parse_words(arguments or [])}
    for key in keys.keys() - {"env", *extra_keys}:
        raise build_unknown_error(
            "key", key, [f"env.{key}" if not extra_keys else "env.KEYWORD", *extra_keys]
        )
    if not isinstance(keys["env"], dict):
        raise InputError("write an environment's keywords as env.KEYWORD=value")
    return keys


def parse_log_keys(arguments: list[str] | None) -> dict[str, Any]:
    """Parse `key=value` arguments, of which only `log.KEY` is allowed."""
    from zoo.config.overrides import parse_words
    from zoo.errors import InputError

    keys = {"log": {}, **parse_words(arguments or [])}
    if len(keys) > 1 or not isinstance(keys["log"], dict):
        raise InputError("write a log's keys as log.KEY=value, such as log.reward=profit")
    return keys["log"]


def get_trust(trusted: bool) -> Trust:
    """Return the `trusted` argument with which a command loads a stored policy."""
    return trusted or "project"

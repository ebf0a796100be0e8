"""Commands that evaluate policies and solve finite environments."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from zoo.cli import options as opt

if TYPE_CHECKING:
    from zoo.evaluation.result import Evaluation

app = typer.Typer()

UNMET_EXIT_STATUS = 3  # for a requirement that is not met; 1 and 2 are errors
POLICY_SYNTAX = "directory, models:/NAME@champion, or my_module:function"
TASK_KEYS = ("action_noise", "failure", "return_range", "cost_range", "wrappers")

EpisodeCount = Annotated[
    int | None,
    Option(
        help="Default: 30 / alpha, at least 100, or 800 on small environments; more with --require."
    ),
]
Gamma = Annotated[float | None, Option(help="Default: the environment's own, or 1.")]
FixedStart = Annotated[bool, Option("--fixed-start", help="Reset every episode with one seed.")]
Exact = Annotated[bool, Option(help="Solve a finite environment.")]
OtherEnv = Annotated[
    str | None, Option(help="Default: the environment that the policy was trained on.")
]


@app.command()
def evaluate(
    policy: Annotated[str, Argument(help=f"A policy {POLICY_SYNTAX}.")],
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="[key=value]...",
            help="env.KEYWORD, action_noise, failure, return_range, cost_range, wrappers, log.KEY.",
        ),
    ] = None,
    episodes: EpisodeCount = None,
    seed: opt.Seed = 0,
    alpha: opt.Alpha = 0.1,
    deterministic: opt.Deterministic = None,
    risk: opt.Risk = None,
    gamma: Gamma = None,
    fixed_start: FixedStart = False,
    exact: Exact = True,
    max_steps: opt.MaxSteps = None,
    env: OtherEnv = None,
    log: Annotated[
        str | None, Option(help="Estimate from this log: a Parquet or CSV file, or minari:ID.")
    ] = None,
    unseen: Annotated[
        bool, Option("--unseen", help="Use the whole log, because training saw none of it.")
    ] = False,
    threads: opt.Threads = None,
    torso: opt.Torso = None,
    policy_seed: opt.PolicySeed = None,
    trusted: opt.Trusted = False,
    require: Annotated[
        list[str] | None,
        Option(help="Exit with 3 unless the whole interval meets this, as 'failure<=0.01'."),
    ] = None,
    returns: Annotated[
        Path | None, Option(help="Write each episode's return to this CSV file.")
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """Estimate a policy's mean, variance, VaR, CVaR and failure probability, also from a log."""
    from zoo.config.task_keys import TaskKeys
    from zoo.errors import InputError
    from zoo.evaluation.config import EvaluationConfig
    from zoo.evaluation.evaluate import evaluate_or_estimate
    from zoo.evaluation.loading import load_policy_like, resolve_task_or_dataset
    from zoo.evaluation.requirements import Requirement, plan_episodes
    from zoo.evaluation.result import Evaluation

    config = EvaluationConfig.parse(
        {"episodes": episodes, "seed": seed, "alpha": alpha, "gamma": gamma, "exact": exact}
        | {"deterministic": deterministic, "fixed_start": fixed_start, "max_steps": max_steps}
    )
    requirements = [Requirement.parse(text) for text in require or ()]
    keys = opt.parse_task_keys(arguments, "risk", "log", *TASK_KEYS)
    risk_override = keys.pop("risk", None)
    task_keys = TaskKeys.parse(keys)
    if returns:
        opt.check_not_exists(returns)
    with redirect_stdout(sys.stderr):
        loaded_policy = load_policy_like(
            policy,
            risk=risk or risk_override,
            torso=torso,
            seed=policy_seed,
            trusted=opt.get_trust(trusted),
        )
        task = task_keys.apply_to(resolve_task_or_dataset(loaded_policy, env, log))
        if not task.is_dataset:
            config = plan_episodes(config, task, requirements)
        elif returns:
            raise InputError(f"--returns needs an environment, but {task.name} is a log")
        result = evaluate_or_estimate(loaded_policy, task, config, unseen, threads)
    unmet = [
        cause for requirement in requirements if (cause := result.describe_violation(requirement))
    ]
    if as_json:
        verdict = {"unmet": unmet} if requirements else {}
        opt.print_json(result.summary() | {"notes": result.notes} | verdict)
    elif not isinstance(result, Evaluation):
        print(result)
    else:
        opt.print_pairs(_format_summary(result))
        for note in result.notes:
            print(note)
    if returns and isinstance(result, Evaluation):
        _write_returns(result, returns)
    if unmet:
        print(*unmet, sep="\n", file=sys.stderr)
        raise typer.Exit(UNMET_EXIT_STATUS)


def _write_returns(result: Evaluation, path: Path) -> None:
    from zoo import files

    columns = {"return": result.returns.tolist()}
    if result.cut_off:
        columns["cut_off"] = result.was_cut.astype(int).tolist()
    rows = [columns, *zip(*columns.values(), strict=True)]
    files.write_text(path, "".join(",".join(map(str, row)) + "\n" for row in rows))


def _format_summary(result: Evaluation) -> dict[str, object]:
    """Return the summary with each interval beside its metric, and without undefined values."""
    pairs = {key: value for key, value in result.summary().items() if value is not None}
    for name in result.metric_names:
        low, high = pairs.pop(f"{name}_lo"), pairs.pop(f"{name}_hi")
        interval = "exact" if name in result.solved else f"95%: {low:.6g} to {high:.6g}"
        pairs[name] = f"{pairs[name]:<12.6g} {interval}"
    return pairs


@app.command()
def compare(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="POLICY... [key=value]...",
            help=f"Each is a {POLICY_SYNTAX}; the first is the baseline. Keys as for evaluate.",
        ),
    ],
    vary: Annotated[
        list[str] | None, Option(help="A key and its levels, as action_noise=0,0.1,0.2.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write a page with the tails to this file.")] = None,
    episodes: EpisodeCount = None,
    seed: opt.Seed = 0,
    alpha: opt.Alpha = 0.1,
    deterministic: opt.Deterministic = None,
    gamma: Gamma = None,
    fixed_start: FixedStart = False,
    exact: Exact = True,
    max_steps: opt.MaxSteps = None,
    env: OtherEnv = None,
    threads: opt.Threads = None,
    policy_seed: opt.PolicySeed = None,
    trusted: opt.Trusted = False,
    as_json: opt.Json = False,
) -> None:
    """Compare policies on the same episodes, also under stress."""
    from zoo.config.task_keys import TaskKeys
    from zoo.errors import InputError
    from zoo.evaluation.compare import compare, find_common_task, name_policies
    from zoo.evaluation.config import EvaluationConfig
    from zoo.evaluation.loading import load_policy_like

    config = EvaluationConfig.parse(
        {"episodes": episodes, "seed": seed, "alpha": alpha, "gamma": gamma, "exact": exact}
        | {"deterministic": deterministic, "fixed_start": fixed_start, "max_steps": max_steps}
    )
    # A directory of a sweep has an equals sign in its name too.
    settings = [
        argument
        for argument in arguments
        if "=" in argument and "/" not in argument.split("=")[0] and not _is_directory(argument)
    ]
    task_keys = TaskKeys.parse(opt.parse_task_keys(settings, *TASK_KEYS))
    references = [argument for argument in arguments if argument not in settings]
    levels = _parse_levels(vary or [])
    if len(references) < (1 if levels else 2):
        raise InputError("give at least two policies, or one and --vary")
    if out:
        opt.check_not_exists(out)
    with redirect_stdout(sys.stderr):
        policies = {
            name: load_policy_like(reference, seed=policy_seed, trusted=opt.get_trust(trusted))
            for name, reference in name_policies(references).items()
        }
        task = task_keys.apply_to(find_common_task(policies, env))
        comparison = compare(policies, task, vary=levels, threads=threads, **dict(config))
    if as_json:
        opt.print_json(comparison.summary())
    else:
        print(comparison)
    if out:
        from zoo.reporting.comparison import write_page

        write_page(comparison, out)
    hint = f"wrote {out}" if out else "Add --out FILE.html for a page with the tails drawn."
    print(hint, file=sys.stderr)


def _is_directory(argument: str) -> bool:
    return len(argument) < 255 and Path(argument).is_dir()


def _parse_levels(arguments: list[str]) -> dict[str, list[object]]:
    from zoo.config.overrides import parse_words
    from zoo.errors import InputError

    if not arguments:
        return {}
    key, _, values = arguments[0].partition("=")
    if len(arguments) > 1 or not (key and values):
        raise InputError("give --vary once, with a key and its levels, as action_noise=0,0.1,0.2")
    levels = parse_words([f"levels=[{values}]"])["levels"]
    return {key.strip(): levels}


@app.command()
def solve(
    env: opt.Env,
    arguments: Annotated[
        list[str] | None, Argument(metavar="[key=value]...", help="env.KEYWORD or failure.")
    ] = None,
    objective: Annotated[
        str, Option(help="mean, mean-variance:PSI, cvar:ALPHA or per-step:MEASURE.")
    ] = "mean",
    gamma: Annotated[float | None, Option(help="Default: the environment's own, or 0.99.")] = None,
    max_failure: Annotated[
        float | None, Option(help="The best mean with at most this probability of failure.")
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """Compute the exact optimum of a finite environment."""
    from zoo.config.task_keys import TaskKeys
    from zoo.exact.solve import solve
    from zoo.simulation.source import build_task

    task = TaskKeys.parse(opt.parse_task_keys(arguments, "failure")).apply_to(build_task(env))
    with opt.print_result(as_json) as result:
        result |= solve(task, objective, gamma, max_failure).summary()

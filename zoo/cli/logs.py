"""Commands that write a log and show how one is read."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from zoo.cli import options as opt

app = typer.Typer()


@app.command()
def record(
    policy: Annotated[
        str, Argument(help="A policy as for evaluate, or 'optimal' on a finite environment.")
    ],
    episodes: Annotated[int, Option(help="The number of episodes.")],
    out: Annotated[Path, Option(help="A new .parquet or .csv file.")],
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="[TASK] [key=value]...",
            help="Default: the policy's environment. Keys: env.KEYWORD, action_noise or wrappers.",
        ),
    ] = None,
    uniform: Annotated[float, Option(help="The fraction of Discrete actions drawn at random.")] = 0,
    noise: Annotated[float, Option(help="Normal noise on Box actions, in their own units.")] = 0,
    seed: opt.Seed = 0,
    deterministic: opt.Deterministic = None,
    risk: opt.Risk = None,
    max_steps: opt.MaxSteps = None,
    env: Annotated[str | None, Option(help="The same as TASK.")] = None,
    threads: opt.Threads = None,
    torso: opt.Torso = None,
    policy_seed: opt.PolicySeed = None,
    trusted: opt.Trusted = False,
) -> None:
    """Write a policy's episodes as a log."""
    from zoo.config.task_keys import TaskKeys
    from zoo.datasets.spaces import describe_spaces
    from zoo.evaluation import record as recording
    from zoo.evaluation.loading import load_policy_like, resolve_task

    arguments = list(arguments or [])
    if arguments and env is None and "=" not in arguments[0]:
        env = arguments.pop(0)
    task_keys = TaskKeys.parse(opt.parse_task_keys(arguments, "action_noise", "wrappers"))
    with redirect_stdout(sys.stderr):
        loaded_policy = policy
        task = None
        if policy != recording.OPTIMAL:
            loaded_policy = load_policy_like(
                policy, risk=risk, torso=torso, seed=policy_seed, trusted=opt.get_trust(trusted)
            )
        if env or policy != recording.OPTIMAL:
            task = task_keys.apply_to(resolve_task(loaded_policy, env))
        recording.record(
            loaded_policy,
            task,
            episodes=episodes,
            out=out,
            seed=seed,
            uniform=uniform,
            noise=noise,
            deterministic=deterministic,
            max_steps=max_steps,
            threads=threads,
        )
    assert task is not None
    keys = describe_spaces(task.observation_space, task.action_space)
    needs_states_key = "states" in keys and out.suffix.lower() == ".csv"
    print(
        f"wrote {out}" + (f"; read it with log.states={keys['states']}" if needs_states_key else "")
    )


@app.command()
def inspect(
    log: Annotated[str, Argument(help="A .parquet or .csv file, or minari:ID.")],
    arguments: Annotated[
        list[str] | None, Argument(metavar="[log.key=value]...", help="How to read it.")
    ] = None,
    alpha: opt.Alpha = 0.1,
    as_json: opt.Json = False,
) -> None:
    """Check a log, and show how it is read."""
    from zoo import risk
    from zoo.datasets.dataset import OfflineDataset

    dataset = OfflineDataset(log).with_keys(opt.parse_log_keys(arguments))
    with opt.print_result(as_json) as result:
        arrays = dataset.log
        result |= {"episodes": arrays.episodes, "steps": len(arrays.rewards)}
        result |= {"longest": dataset.horizon, "cut_off": int((~arrays.terminated).sum())}
        result |= {"observation_space": str(arrays.observation_space)}
        result |= {"action_space": str(arrays.action_space)}
        result |= {"mean": float(arrays.returns.mean())}
        result |= {"cvar": float(risk.CVaR(alpha)(arrays.returns)), "digest": arrays.digest}
        for key, value in dataset.resolved_keys.items():
            is_joined = isinstance(value, list) and not as_json
            result[f"log.{key}"] = ", ".join(map(str, value)) if is_joined else value

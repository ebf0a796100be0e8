"""Commands that export a policy as ONNX or as a video."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from zoo.cli import options as opt

app = typer.Typer()


@app.command("export")
def export_policy(
    policy: opt.PolicyReference,
    out: Annotated[Path, Option(help="The ONNX file.")] = Path("policy.onnx"),
    risk: opt.Risk = None,
    torso: opt.Torso = None,
    trusted: opt.Trusted = False,
) -> None:
    """Write a policy as ONNX, from raw observations to actions."""
    from zoo.tracking.loading import load_policy

    opt.check_not_exists(out)
    loaded_policy = load_policy(policy, risk=risk, torso=torso, trusted=opt.get_trust(trusted))
    from zoo.deploy.onnx import export_onnx

    print(f"wrote {out}, with the inputs {', '.join(export_onnx(loaded_policy, out))}")


@app.command("video")
def write_video(
    policy: opt.PolicyReference,
    arguments: opt.EnvOverrides = None,
    out: Annotated[Path, Option(help="An .mp4 or a .gif file.")] = Path("policy.mp4"),
    episodes: Annotated[int, Option(min=1)] = 1,
    seed: opt.Seed = 0,
    deterministic: opt.Deterministic = None,
    risk: opt.Risk = None,
    torso: opt.Torso = None,
    env: Annotated[
        str | None, Option(help="Default: the environment that it was trained on.")
    ] = None,
    trusted: opt.Trusted = False,
) -> None:
    """Record a policy's episodes."""
    from zoo.deploy.video import record_video
    from zoo.evaluation.config import EvaluationConfig
    from zoo.evaluation.loading import resolve_task
    from zoo.policy.adapted import adapt_policy
    from zoo.simulation.source import build_task
    from zoo.tracking.loading import load_policy

    opt.check_not_exists(out)
    config = EvaluationConfig.parse({"seed": seed, "deterministic": deterministic})
    loaded_policy = load_policy(policy, risk=risk, torso=torso, trusted=opt.get_trust(trusted))
    task = build_task(resolve_task(loaded_policy, env)).with_changes(
        opt.parse_task_keys(arguments)["env"]
    )
    returns = record_video(adapt_policy(loaded_policy, task), task, out, episodes, config)
    formatted_returns = ["cut off" if value is None else f"{value:.6g}" for value in returns]
    print(f"wrote {out}; returns: {', '.join(formatted_returns)}")

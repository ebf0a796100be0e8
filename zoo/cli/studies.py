"""Commands that train many runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from zoo.cli import options as opt

if TYPE_CHECKING:
    from zoo.studies.plan import Plan

app = typer.Typer()


def _load_plan(file: Path, out: Path, arguments: list[str] | None) -> Plan:
    from zoo.config.overrides import parse_words
    from zoo.studies.plan import DEFAULT_BUDGET, Plan

    keys = parse_words(arguments or [])
    return Plan.load(file, str(keys.pop("budget", DEFAULT_BUDGET)), out, keys)


@app.command("study")
def run_study_file(
    file: Annotated[Path, Argument(help="The study's YAML file.")],
    out: opt.Out,
    arguments: opt.Overrides = None,
    workers: opt.Workers = None,
    gpus: opt.Gpus = 0,
    cluster: opt.Cluster = None,
) -> None:
    """Train, evaluate and report one study, without DVC."""
    from zoo.studies.command import run_study
    from zoo.studies.executor import Placement

    plan = _load_plan(file, out, arguments)
    print(run_study(plan, Placement(workers, gpus, cluster)))
    print(f"The report is {plan.reports / 'index.html'}")


@app.command()
def tune(
    file: Annotated[Path, Argument(help="A study whose rows have a search.")],
    out: opt.Out,
    arguments: opt.Overrides = None,
    workers: opt.Workers = None,
    gpus: opt.Gpus = 0,
    cluster: opt.Cluster = None,
) -> None:
    """Search a study's settings with Optuna, giving each environment and row the same budget."""
    from zoo.formatting import get_formatter
    from zoo.reporting.text import format_markdown
    from zoo.studies.executor import Placement
    from zoo.studies.tuning import tune as tuning

    best = tuning.tune_study(_load_plan(file, out, arguments), Placement(workers, gpus, cluster))
    best["score"] = best["score"].map(get_formatter(best["score"]))
    table = best.filter(["task", "row", "settings", "objective", "score", "cut_off_at"])
    print(format_markdown(table.fillna("").astype(str)))
    print(f"The study with these settings is {out / file.name}")


@app.command("frontier")
def search_frontier(
    env: opt.Env,
    arguments: opt.Overrides = None,
    alpha: opt.Alpha = 0.1,
    min_mean: Annotated[float | None, Option(help="The lowest mean to recommend.")] = None,
    max_mean_loss: Annotated[
        float | None, Option(help="The fraction of the pilot's mean that may be lost.")
    ] = None,
    baseline: Annotated[
        list[str] | None, Option(help="A policy to plot for reference, as my_module:rule.")
    ] = None,
    episodes: Annotated[
        int | None, Option(help="The size of each of the validation and test sets.")
    ] = None,
    max_steps: opt.MaxSteps = None,
    out: Annotated[Path | None, Option(help="Default: runs/frontier-ENV.")] = None,
    workers: opt.Workers = None,
    as_json: opt.Json = False,
) -> None:
    """Find the trade-off of mean and CVaR, and recommend a policy."""
    from zoo.config.overrides import parse_words
    from zoo.errors import TrainingError
    from zoo.evaluation.config import EvaluationConfig
    from zoo.studies.executor import Placement
    from zoo.studies.frontier.pick import MeanFloor
    from zoo.studies.frontier.search import (
        FIGURE_FILE,
        METRIC_COLUMNS,
        PILOT,
        RECOMMENDED_DIRECTORY,
        find_frontier,
    )
    from zoo.training.tracked import get_task_label

    out = out or Path("runs", f"frontier-{get_task_label(env)}")
    keys = parse_words(arguments or [])
    max_steps = keys.pop("max_steps", max_steps)
    config = EvaluationConfig.parse({"alpha": alpha, "episodes": episodes, "max_steps": max_steps})
    floor = MeanFloor(min_mean, max_mean_loss)
    placement = Placement(workers)
    with opt.print_result(as_json) as result:
        frontier = find_frontier(env, keys, out, config, floor, placement, baseline or ())
        print(frontier)
        if frontier.pick is None:
            raise TrainingError(
                "no policy is shown to keep the floor on the mean and any limits, so none is "
                f"recommended; see {out / FIGURE_FILE}"
            )
        best = frontier.held_out[frontier.pick]
        pilot = frontier.held_out[PILOT]
        result |= {
            "policy": str(out / RECOMMENDED_DIRECTORY),
            "setting": frontier.pick,
            "alpha": alpha,
        }
        result |= {name: getattr(best, name) for name in METRIC_COLUMNS}
        result |= {
            "pilot_mean": pilot.mean,
            "pilot_cvar": pilot.cvar,
            "figure": str(out / FIGURE_FILE),
        }
        if best.max_steps:
            result |= {"max_steps": best.max_steps, "cut_off": best.cut_off}

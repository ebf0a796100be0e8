"""Commands for DVC projects, and the stages that dvc repro runs."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from zoo.cli import options as opt
from zoo.cli.registry import register

app = typer.Typer()
stage_app = typer.Typer(help="The stages that dvc repro runs.", rich_markup_mode=None)
app.add_typer(stage_app, name="stage", hidden=True)


@app.command()
def init(
    directory: Path,
    study: Annotated[list[str] | None, Option(help="Also copy this bundled study.")] = None,
) -> None:
    """Create a DVC project with one small study."""
    from zoo.pipeline.scaffold import create_project

    create_project(directory, study or [])
    print(f"Created {directory}. Run dvc repro there.")


@app.command("pipeline")
def write_pipeline() -> None:
    """Rewrite dvc.yaml after a study, an environment, a row or a budget was added."""
    from zoo.pipeline.project import Project
    from zoo.pipeline.stages import write_stages

    print("wrote dvc.yaml" if write_stages(Project.open()) else "dvc.yaml is up to date")


@stage_app.command("record")
def run_record_stage(workers: opt.Workers = None) -> None:
    from zoo.pipeline import steps
    from zoo.pipeline.project import Project
    from zoo.studies.executor import Placement

    steps.run_record_stage(Project.open(), Placement(workers))


@stage_app.command("fingerprint")
def run_fingerprint_stage() -> None:
    from zoo.pipeline.project import Project
    from zoo.pipeline.steps import write_fingerprints

    for line in write_fingerprints(Project.open()):
        print(line)


@stage_app.command("train")
def run_train_stage(
    study: str,
    row: str,
    workers: opt.Workers = None,
    gpus: opt.Gpus = 0,
    cluster: opt.Cluster = None,
) -> None:
    from zoo.pipeline import steps
    from zoo.pipeline.project import Project
    from zoo.studies.executor import Placement

    steps.run_train_stage(Project.open(), study, row, Placement(workers, gpus, cluster))


@stage_app.command("evaluate")
def run_evaluate_stage(study: str, workers: opt.Workers = None) -> None:
    from zoo.pipeline import steps
    from zoo.pipeline.project import Project
    from zoo.studies.executor import Placement

    steps.run_evaluate_stage(Project.open(), study, Placement(workers))


@stage_app.command("replay")
def run_replay_stage(workers: opt.Workers = None) -> None:
    from zoo.pipeline.project import Project
    from zoo.pipeline.replay import replay_sample
    from zoo.studies.executor import Placement
    from zoo.studies.report import format_study_table

    project = Project.open()
    plans = list(filter(project.tracks_evaluation, project.plans))
    print(*replay_sample(plans, Placement(workers)), sep="\n")
    for plan in plans:
        print(f"\n{plan.study.title or plan.name}\n\n{format_study_table(plan)}")
    project.write_stamp("replay")


@stage_app.command("report")
def run_report_stage(study: str) -> None:
    from zoo.pipeline.project import Project
    from zoo.studies.report import publish_section

    project = Project.open()
    print(publish_section(project.load_plan(study)))
    project.write_stamp(f"report-{study}")


@stage_app.command("page")
def run_page_stage() -> None:
    from zoo.pipeline.project import Project
    from zoo.studies.report import publish_page

    publish_page(Project.open().plans)


@stage_app.command("register")
def run_register_stage() -> None:
    from zoo.pipeline.project import Project

    if "DVC_EXP_BASELINE_REV" in os.environ:
        print("an experiment registers nothing; run zoo register to keep its policies")
    else:
        register()
    Project.open().write_stamp("register")

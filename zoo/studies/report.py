"""The adapter from a study's plan to the package `zoo.reporting`."""

from collections.abc import Sequence

from zoo import files
from zoo.reporting import layout, notes, tables
from zoo.reporting.page import Heading, write_page
from zoo.reporting.results import Results
from zoo.reporting.text import format_markdown
from zoo.studies import outputs
from zoo.studies.plan import Plan
from zoo.studies.schema import AgentStudy
from zoo.training.run_directory import RECORD_FILE


def _build_results(plan: Plan) -> Results:
    study = plan.study
    if not isinstance(study, AgentStudy):
        return Results(plan.name, plan.evaluation, {study.env: study.env}, claims=study.claims)
    swept_keys = {key.rpartition(".")[2] for row in study.rows.values() for key in row.sweep}
    return Results(
        plan.name,
        plan.evaluation,
        envs={task.name: task.simulator or task.env for task in study.tasks},
        baseline=study.baseline_row,
        claims=study.claims,
        swept_key=" or ".join(sorted(swept_keys)),
        paper={
            (task, label): (published.mean, published.variance)
            for label, row in study.rows.items()
            for task, published in row.paper.items()
        },
    )


def publish_section(plan: Plan) -> str:
    """Write the study's tables and figures, and return its main table as Markdown."""
    from zoo.reporting.section import write_section

    with outputs.get_section_manifest(plan).publish() as directory:
        return format_markdown(*write_section(_build_results(plan), directory))


def format_study_table(plan: Plan) -> str:
    """Return the study's main table as Markdown, without writing or plotting anything."""
    results = _build_results(plan)
    table = tables.build_table(results)
    cells = layout.format_table(table, tables.get_swept_column(results))
    return format_markdown(cells, notes.write_notes(table))


def _describe_study(plan: Plan) -> str:
    """Return the study's description, and a paragraph with the commits that trained its runs."""
    directories = (plan.models / path for row in plan.rows for path in plan.list_row_paths(row))
    record_paths = (
        path for directory in directories for path in sorted(directory.rglob(RECORD_FILE))
    )
    hashes = (files.read_json(path).get("commit", "")[:7] for path in record_paths)
    commits = list(dict.fromkeys(filter(None, hashes)))
    if not commits:
        return plan.study.description
    noun = "commits" if len(commits) > 1 else "commit"
    return f"{plan.study.description}\nTrained at {noun} {', '.join(commits)}."


def publish_page(plans: Sequence[Plan]) -> None:
    """Write the page that combines the published sections of `plans`."""
    headings = [
        Heading(plan.name, plan.study.title or plan.name, _describe_study(plan)) for plan in plans
    ]
    with outputs.get_page_manifest(plans[0]).publish() as directory:
        write_page(plans[0].reports, headings, directory)

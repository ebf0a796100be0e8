"""`zoo study`: train, evaluate and report one study, without DVC."""

import logging

from zoo import output_manifest
from zoo.errors import InputError
from zoo.studies import outputs
from zoo.studies.evaluate import check_evaluation, evaluate_study
from zoo.studies.executor import Placement
from zoo.studies.inventory import Inventory
from zoo.studies.plan import Plan
from zoo.studies.recording import record_datasets
from zoo.studies.report import publish_page, publish_section
from zoo.studies.train import ReuseRule, train_rows
from zoo.training.run_directory import build_stale_error

logger = logging.getLogger(__name__)


def run_study(plan: Plan, placement: Placement) -> str:
    """Train the missing runs, evaluate and report. Return the main table as Markdown."""
    if (plan.root / "dvc.yaml").exists():
        raise InputError(f"{plan.root.resolve()} is a DVC project, whose results dvc repro writes")
    with output_manifest.lock_directory(plan.root):
        record_datasets(plan, placement)
        check_evaluation(plan)
        _check_stored_runs(plan)
        outputs.check_reports(plan)
        train_rows(plan, plan.rows, placement, ReuseRule(without_sources=True))
        evaluate_study(plan, placement)
        table = publish_section(plan)
        publish_page([plan])
    return table


def _check_stored_runs(plan: Plan) -> None:
    """Raise `InputError` if a stored run is stale."""
    inventory = Inventory(plan)
    runs = [run for row in plan.rows for run in inventory.list_row_runs(row)]
    for run in runs:
        if run.changed_settings:
            raise InputError(
                f"{run.directory} holds a run of other settings ({run.changed_settings}). "
                "Delete it, or choose another --out"
            )
        if run.changed_sources:
            raise build_stale_error(run.directory, run.changed_sources)
    if legacy_runs := [run for run in runs if not run.has_sources]:
        logger.warning(
            "keeping %s and other runs of riskzoo 0.2.0, which did not record their code",
            legacy_runs[0].directory,
        )

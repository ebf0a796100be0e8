"""The output manifest of each stage of a study, and the detection of release 0.2.0's outputs."""

from collections.abc import Iterator
from pathlib import Path

from zoo import files
from zoo.errors import InputError
from zoo.output_manifest import OUTPUT_MANIFEST, OutputManifest
from zoo.studies.jobs import RESULT_FILES
from zoo.studies.plan import Plan

STAMP_FILE = "trained.json"
# The file name of each page, and text that identifies a generated one.
PAGE_MARKERS = {
    "README.md": b"This page is generated.",
    "index.html": b"<title>riskzoo report</title>",
}
TABLE_FORMATS = ("csv", "md", "tex", "json")
# The tables that release 0.2.0 wrote. Each has all the columns of one of these sets.
LEGACY_TABLES = "curves laws linear maps optima paths policies quantiles returns"
LEGACY_COLUMNS = {"task", "row", "point"}, {"task", "objective", "cvar"}, {"step_size", "negative"}


def get_model_manifest(plan: Plan, row_path: Path) -> OutputManifest:
    root = plan.models / row_path

    def list_legacy_files() -> list[Path]:
        paths = root.rglob("*") if (root / STAMP_FILE).exists() else ()
        return [path for path in paths if path.name in (STAMP_FILE, *RESULT_FILES)]

    backup_directory = plan.backup_directory / root.relative_to(plan.root)
    return OutputManifest(root, root / OUTPUT_MANIFEST, list_legacy_files, backup_directory)


def get_evaluation_manifest(plan: Plan) -> OutputManifest:
    root = plan.evaluation

    def list_legacy_files() -> Iterator[Path]:
        import pandas as pd

        for path in (root / f"{name}.parquet" for name in LEGACY_TABLES.split()):
            try:
                columns = set(pd.read_parquet(path))
            except OSError, ValueError:
                continue
            if any(columns >= expected_columns for expected_columns in LEGACY_COLUMNS):
                yield path

    return OutputManifest(root, root / OUTPUT_MANIFEST, list_legacy_files)


def list_table_paths(plan: Plan) -> list[Path]:
    return [plan.reports / "tables" / f"{plan.name}.{extension}" for extension in TABLE_FORMATS]


def get_section_manifest(plan: Plan) -> OutputManifest:
    def list_legacy_files() -> list[Path]:
        try:
            index = files.read_json(plan.figure_directory / "index.json")
            if index.keys() >= {"table", "protocol", "figures"}:
                names = ["index.json", *(Path(name).name for name in index["figures"])]
                return [*list_table_paths(plan), *(plan.figure_directory / name for name in names)]
        except OSError, InputError, AttributeError:
            pass
        return []

    path = plan.figure_directory / OUTPUT_MANIFEST
    return OutputManifest(plan.reports, path, list_legacy_files, plan.backup_directory / "reports")


def get_page_manifest(plan: Plan) -> OutputManifest:
    def list_legacy_files() -> list[Path]:
        markers = {plan.reports / name: marker for name, marker in PAGE_MARKERS.items()}
        return [page for page in markers if page.is_file() and markers[page] in page.read_bytes()]

    path = plan.reports / OUTPUT_MANIFEST
    return OutputManifest(plan.reports, path, list_legacy_files, plan.backup_directory / "reports")


def check_reports(plan: Plan) -> None:
    """Raise before training if the evaluation or the report would overwrite a user's file."""
    tables = [plan.evaluation / f"{name}.parquet" for name in ("policies", "returns", "curves")]
    get_evaluation_manifest(plan).check(tables)
    index_path = plan.figure_directory / "index.json"
    get_section_manifest(plan).check([*list_table_paths(plan), index_path])
    get_page_manifest(plan).check(plan.reports / name for name in PAGE_MARKERS)

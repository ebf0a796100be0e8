"""One study's section of the report: its tables, its figures, and an index of both for the page."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from zoo import files
from zoo.reporting import figures, layout, notes, stress, style, tables, text
from zoo.reporting.maps import plot_maps
from zoo.reporting.results import Results
from zoo.reporting.verdicts import build_claim_table

DVC_METRICS = ["mean", "variance", "cvar", "failure", "cost", "objective_value", "error"]

type CaptionedFigure = tuple[str, Figure, str]  # The file's stem, the figure and its caption.


def _plot_figures(results: Results) -> Iterator[CaptionedFigure]:
    """Yield each figure for which `results` has the tables."""
    if not results.has_table("policies"):
        caption = "Error against the exact variance: the median over seeds, and the quartiles."
        yield "errors", figures.plot_estimator_errors(results), caption
        return
    conditions = list(dict.fromkeys(results.read_table("policies")["condition"]))
    if results.has_table("varied"):
        caption = "Averages over seeds as the task varies, with 95% intervals."
        yield "stress", stress.plot_stress_curves(results), caption
    if not results.swept_key:
        yield from _plot_training_figures(results.filter_condition(""))
        if len(conditions) > 1:
            caption = "Each row under each condition: the average over seeds, and every seed."
            yield "conditions", figures.plot_conditions(results), caption
    for condition in conditions:
        name_suffix = f"-{condition}" if condition else ""
        caption_prefix = f"Under {condition}. " if condition else ""
        for name, figure, caption in _plot_policy_figures(results.filter_condition(condition)):
            yield name + name_suffix, figure, caption_prefix + caption


def _plot_training_figures(results: Results) -> Iterator[CaptionedFigure]:
    if results.has_table("curves"):
        caption = "Returns while training: the median over seeds, and the quartiles."
        yield "curves", figures.plot_learning_curves(results), caption
    if results.has_table("quantiles"):
        caption = "Quantiles of the return from the start, for the first seed of each row."
        yield "quantiles", figures.plot_calibration(results), caption
    if results.has_table("maps"):
        caption = (
            "Averages over seeds, and six episodes of the first seed, up to their hundredth step. "
            "Noisy places are outlined."
        )
        for task in dict.fromkeys(results.read_table("maps")["task"]):
            yield f"maps-{task}", plot_maps(results, task), caption


def _plot_policy_figures(results: Results) -> Iterator[CaptionedFigure]:
    if results.swept_key:
        caption = f"Mean and variance as {results.swept_key} varies, averaged over seeds."
        yield "frontier", figures.plot_frontier(results), caption
        return
    if results.has_table("laws"):
        caption = "Exact laws, averaged over seeds. Lower is safer; the dotted line is alpha."
        yield "laws", figures.plot_return_distributions(results), caption
    policies = results.read_table("policies")
    stored_count = results.read_table("returns").groupby(["task", "row", "seed"]).size().max()
    is_subset = stored_count < policies["episodes"].max()
    episodes = f"first {stored_count:,}" if is_subset else "evaluation"
    caption = (
        f"Shares of the {episodes} episodes of all seeds together, on a log scale. The worst "
        f"{100 * policies['alpha'].iloc[0]:g}% are dark, and the line marks their mean."
    )
    yield "returns", figures.plot_return_histograms(results), caption
    yield "variances", figures.plot_variances(results), "Variance of each seed's final policy."


def write_section(results: Results, output_directory: Path) -> tuple[pd.DataFrame, list[str]]:
    """Write a study's files under `tables` and `figures`. Return the formatted table and notes."""
    table = tables.build_table(results)
    swept_column = tables.get_swept_column(results)
    cells = layout.format_table(table, swept_column)
    table_notes = notes.write_notes(table)
    truncation_note = notes.format_truncation_note(table)
    table_stem = output_directory / "tables" / results.name
    files.write_text(Path(f"{table_stem}.csv"), text.format_csv(table))
    files.write_text(Path(f"{table_stem}.md"), text.format_markdown(cells, table_notes))
    files.write_text(Path(f"{table_stem}.tex"), text.format_latex(cells, truncation_note))
    files.write_json(Path(f"{table_stem}.json"), _build_dvc_metrics(table, swept_column))

    figure_directory = output_directory / "figures" / results.name
    captions = {}
    with matplotlib.rc_context(style.STYLE):
        for name, figure, caption in _plot_figures(results):
            if truncation_note and name != "curves":
                figure.suptitle(truncation_note, fontsize=8)
            style.save_figure(figure, figure_directory / f"{name}.png")
            captions[f"{name}.png"] = caption
    page_tables = {"table": cells}
    if results.has_table("optima"):
        page_tables["optima"] = layout.format_table(results.read_table("optima"))
    if results.has_table("champions"):
        champions = results.read_table("champions")
        page_tables["champions"] = layout.format_champions(champions, swept_column)
    if results.has_table("varied"):
        stress_table = stress.build_stress_table(results)
        files.write_text(figure_directory / "stress.csv", text.format_csv(stress_table))
    claims = build_claim_table(results)
    if not claims.empty:
        page_tables["claims"] = claims
    index = {name: frame.to_dict("split", index=False) for name, frame in page_tables.items()}
    files.write_json(
        figure_directory / "index.json", {**index, "notes": table_notes, "figures": captions}
    )
    return cells, table_notes


def _build_dvc_metrics(table: pd.DataFrame, swept_column: str) -> dict[str, dict[str, float]]:
    """Return the metrics of each row by its label, for `dvc metrics diff`."""
    key_columns = [name for name in ("task", "condition", "agent", swept_column) if name in table]
    metrics = table.filter(DVC_METRICS)
    if notes.format_truncation_note(table):
        metrics["cut_off"] = table["cut_off"]
    labels = [
        "/".join(str(key) for key in keys if pd.notna(key) and key != "")
        for keys in table[key_columns].to_numpy()
    ]
    return {
        label: {str(name): float(f"{value:.6g}") for name, value in row.items() if pd.notna(value)}
        for label, row in zip(labels, metrics.to_dict("records"), strict=True)
    }

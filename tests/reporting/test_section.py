from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from zoo.reporting import figures, layout, notes, tables
from zoo.reporting.claim import Claim
from zoo.reporting.page import Heading, write_page
from zoo.reporting.results import Results
from zoo.reporting.section import write_section
from zoo.reporting.verdicts import build_claim_table
from zoo.stats import across_seeds

VARIANCES = {"base": 4e13, "_safe": 1e13, "rule": 2e13}


def store_evaluation(seeds=4, conditions=("", "windy"), **changes):
    """Store an evaluation with known metrics, in which "windy" reverses the order of the means."""
    policies = pd.DataFrame(
        {
            "task": "Task",
            "condition": condition,
            "row": row,
            "point": np.nan,
            "seed": seed,
            "fixed": row == "rule",
            "mean": (-1 if condition else 1) * (0.005 + 0.002 * rank + 1e-5 * seed),
            "variance": variance * 1.1**seed,
            "cvar": -3.0,
            "cvar_lo": -np.inf,
            "cvar_hi": -2.0,
            "failure": 0.02 * rank,
            "failure_lo": 0.0,
            "failure_hi": 0.1,
            "terminated": 0.0,
            "alpha": 0.1,
            "gamma": 1.0,
            "episodes": 50,
            "exact": False,
            "deterministic": False,
            "cut_off": 0,
        }
        for condition in conditions
        for rank, (row, variance) in enumerate(VARIANCES.items())
        for seed in range(seeds)
    ).assign(**changes)
    Path("evaluation").mkdir()
    policies.to_parquet("evaluation/policies.parquet")
    steps = pd.DataFrame({"steps": [1, 2], "value": [0.0, 1]})
    policies.merge(steps, how="cross").to_parquet("evaluation/returns.parquet")
    trained = policies.query("not fixed and condition == ''")
    trained.merge(steps, how="cross").drop(columns="episodes").to_parquet(
        "evaluation/curves.parquet"
    )
    claim = {"says": "~~It~~ costs $5 or $6", "lower": "base", "higher": "_safe"}
    claims = [Claim(of="mean", condition=condition, **claim) for condition in conditions]
    claims.append(Claim(of="failure", **claim))
    return Results("study", Path("evaluation"), {"Task": "Task-v0"}, "base", claims=claims)


def test_a_report_with_conditions_a_fixed_row_and_truncated_episodes():
    results = store_evaluation(cut_off=5, exact=True)
    user_file = Path("out/figures/study/mine.png")
    user_file.parent.mkdir(parents=True)
    user_file.write_text("mine")
    cells, _ = write_section(results, Path("out"))
    write_page(Path("out"), [Heading("study", "<b>$x$</b>", "1. first")], Path("page"))
    assert user_file.read_text() == "mine"
    assert {path.name for path in Path().iterdir()} == {"evaluation", "out", "page"}
    assert cells["Condition"].tolist() == ["plain"] * 3 + ["windy"] * 3
    row = cells.iloc[1]
    assert row["Mean"] == "0.00702 [0.00699, 0.00704]"
    assert row["CVaR(0.1)"] == "-3.00 [-inf, -2.50]"
    assert (row["Variance"], row["Cut"]) == ("1.16e13", "75.0%")
    assert row["Variance ratio (geometric)"].startswith("0.250 [0.2")
    assert row["Failure"] == "2.00% [0%, 10.0%]"  # Truncation selects the seeds' own bounds.
    assert cells["Mean"][2] == "0.00902"  # The fixed row's metrics are exact here.
    verdicts = build_claim_table(results)
    assert verdicts["Where"].tolist() == ["Task", "Task, windy", "Task"]
    assert verdicts["Verdict"].tolist() == ["holds", "the opposite holds", "holds"]
    for path in "out/tables/study.md", "out/tables/study.tex", "page/README.md", "page/index.html":
        assert "cut off 120 of 1,200 episodes" in Path(path).read_text()
    assert pd.read_csv("out/tables/study.csv")["cut_off"].tolist() == [20] * 6
    assert "&lt;b&gt;$x$&lt;/b&gt;" in Path("page/index.html").read_text()
    assert r"\~\~It\~\~ costs \$5 or \$6" in Path("page/README.md").read_text()
    figure_names = {path.stem for path in user_file.parent.glob("*.png")}
    assert {"curves", "conditions", "returns", "returns-windy"} <= figure_names


@pytest.mark.parametrize(("seeds", "has_boxes"), [(2, False), (5, True)])
def test_figures_have_the_expected_elements(seeds, has_boxes):
    results = store_evaluation(seeds, [""])
    assert bool(figures.plot_variances(results).axes[0].lines) == has_boxes
    curves = figures.plot_learning_curves(results)
    assert curves.axes[1].get_ylabel() == "CVaR(0.1) of the return"
    assert [text.get_text() for text in curves.legends[0].texts] == ["base", "_safe"]
    for panel in figures.plot_return_histograms(results).axes:
        areas = [patch.get_data().values.sum() for patch in panel.patches]
        assert areas == pytest.approx([1, 0.1])
        assert panel.lines[0].get_xdata()[0] == 0  # This is the CVaR at 0.1.


@pytest.mark.parametrize("seeds", [1, 3])
def test_too_few_seeds_and_zero_variance_are_noted(seeds):
    results = store_evaluation(seeds, [""], variance=0.0, failure=None)
    table = tables.build_agent_table(results)
    note_text = " ".join(notes.write_notes(table))
    assert "too few" in note_text
    assert "no ratio" in note_text
    assert build_claim_table(results)["Verdict"].tolist() == [
        "too few seeds",
        "not defined on this task",
    ]
    cells = layout.format_table(table)
    assert "Failure" not in cells
    assert ("[" in cells["Mean"][0]) == (seeds > 1)


def test_the_interval_of_a_skewed_cvar_ends_where_that_of_the_mean_does():
    cvars = [100.0, 200, 300, 600, 1000, 2000, 4000]
    seeds = pd.DataFrame({"cvar": cvars, "mean": 4500 + np.arange(7) * 100.0})
    unclipped = across_seeds.estimate_mean(across_seeds.SeedSample.from_values(cvars))
    mean = tables.estimate_metric(seeds, "mean")
    assert unclipped.high > mean.high
    assert tables.estimate_metric(seeds, "cvar") == (unclipped.value, unclipped.low, mean.high)


def test_rows_that_are_all_fixed_need_no_curves_and_no_seeds():
    results = store_evaluation(1, [""], fixed=True)
    (results.directory / "curves.parquet").unlink()
    cells, table_notes = write_section(results, Path("out"))
    assert cells["CVaR(0.1)"][0] == "-3.00 [-inf, -2.00]"
    assert "too few for" not in " ".join(table_notes)
    assert build_claim_table(results)["Verdict"].tolist() == ["holds", "not shown"]


def test_curve_labels_show_each_alpha_if_rows_differ():
    results = store_evaluation(2, [""], alpha=[0.1, 0.1, 0.25, 0.25, 0.1, 0.1])
    labels = [text.get_text() for text in figures.plot_learning_curves(results).legends[0].texts]
    assert labels == ["base (CVaR at 0.1)", "_safe (CVaR at 0.25)"]


def test_returns_that_differ_only_by_rounding_are_plotted():
    results = store_evaluation(1, [""])
    returns = pd.read_parquet(results.directory / "returns.parquet")
    returns.assign(value=500 + 1e-13 * returns["value"]).to_parquet("evaluation/returns.parquet")
    assert figures.plot_return_histograms(results).axes[0].patches[0].get_data().values.max() == 1


def test_the_table_shows_objectives_constraints_and_partial_rows():
    results = store_evaluation(4, [""])
    policies = results.read_table("policies")
    other = policies.query("row != '_safe'").assign(task="Other", objective="entropic:1")
    constrained = policies.assign(
        max_failure=0.03, keeps_limits=policies["seed"] > 0, mean_share=0.97
    )
    combined = pd.concat([constrained, other.assign(objective_value=other["seed"] - 1.5)])
    combined.to_parquet(results.directory / "policies.parquet")
    combined.assign(value=combined["mean"]).to_parquet(results.directory / "returns.parquet")
    results = replace(results, envs={"Task": "Task-v0", "Other": "Other-v0"})
    cells, _ = write_section(results, Path("out"))
    assert cells["Seeds within the limit"].tolist() == ["3 of 4 (failure 3%)"] * 3 + [""] * 2
    assert cells["Share of the best mean within the limit (median)"][0] == "97.0%"
    assert cells["Objective"].tolist() == [""] * 3 + ["entropic:1"] * 2
    assert cells["Objective's value"][4] == "0 [-2.05, 2.05]"
    assert set(build_claim_table(results)["Where"]) == {"Task"}


def test_a_swept_setting_does_not_overwrite_the_column_of_its_name():
    results = store_evaluation(1, [""], point=0.5)
    swept = Results("study", results.directory, results.envs, "base", swept_key="gamma")
    assert tables.build_agent_table(swept).loc[0, ["swept_gamma", "gamma"]].tolist() == [0.5, 1]

"""The notes under a table: how its metrics were measured, and their limitations."""

import numpy as np
import pandas as pd

from zoo.reporting.tables import PROPORTION_COLUMNS
from zoo.stats.across_seeds import can_reach_significance


def write_notes(table: pd.DataFrame) -> list[str]:
    """Return the sentences that accompany a result of `build_table`."""
    trained = table[~table["fixed"]] if "fixed" in table else table
    notes = [_format_seed_note(sorted(set(trained["seeds"])))] if len(trained) else []
    if trained.filter(PROPORTION_COLUMNS).notna().any(axis=None) and (trained["seeds"] == 2).any():
        notes.append("A share gets an interval from 3 seeds.")
    if "gamma" in table:
        notes.append(_format_protocol_note(table))
        if fixed_rows := list(dict.fromkeys(table.loc[table["fixed"], "agent"])):
            notes.append(
                f"Not trained, so with the intervals of episodes alone: {', '.join(fixed_rows)}."
            )
        notes += _format_offline_notes(table)
        is_present = table.reindex(columns=["variance_median", "variance_ratio"]).notna()
        if (is_present["variance_median"] & ~is_present["variance_ratio"]).any():
            notes.append(
                "There is no ratio where a seed's variance is 0, in its row or the baseline."
            )
        if truncation_note := format_truncation_note(table):
            notes.append(truncation_note)
    bounds = table.filter(regex="_(lo|hi)$").filter(regex="^(?!variance_(lo|hi|geometric))")
    if np.isinf(bounds.to_numpy(float)).any():
        notes.append(
            "An end of inf is one that the seeds or their episodes are too few to bound, or that "
            "of a total which was always 0 or has a heavy tail."
        )
    return notes


def format_truncation_note(table: pd.DataFrame) -> str:
    """Return the note that every output needs if `max_steps` truncated episodes, or else ""."""
    if "cut_off" not in table or not table["cut_off"].any():
        return ""
    truncated_count = table["cut_off"].sum()
    episode_count = (table["seeds"] * table["episodes"]).sum()
    return (
        f"max_steps cut off {truncated_count:,} of {episode_count:,} episodes: "
        "their later rewards are in no figure."
    )


def _format_offline_notes(table: pd.DataFrame) -> list[str]:
    if "estimated" not in table:
        return []
    estimated = table[table["estimated"].notna()]
    notes = [
        f"On {', '.join(dict.fromkeys(estimated['task']))} there is no simulator, so the figures "
        "are estimates from the logged episodes that each policy did not train on."
    ]
    for row in estimated[estimated["seeds_without_figure"] > 0].to_dict("records"):
        note = f"{row['agent']} on {row['task']} has no figure"
        if not row["fixed"]:
            note += f" for {row['seeds_without_figure']:.0f} of {row['seeds']} seeds"
        notes.append(f"{note}: {row['reason']}")
    return notes


def _format_seed_note(sorted_counts: list[int]) -> str:
    min_count = sorted_counts[0]
    allows_verdict = can_reach_significance(min_count, min_count)
    if len(sorted_counts) > 1:
        caveat = "" if allows_verdict else " A verdict takes at least 4."
        return f"{' or '.join(map(str, sorted_counts))} seeds.{caveat}"
    if min_count == 1:
        return "One seed, which is too few for an interval or a verdict."
    if not allows_verdict:
        return f"{min_count} seeds, which are too few for a verdict: that takes at least 4."
    return f"{min_count} seeds."


def _format_protocol_note(table: pd.DataFrame) -> str:
    if len(table[["gamma", "episodes"]].drop_duplicates()) > 1:
        return "The CSV gives each line's protocol."
    first_row = table.iloc[0]
    gamma = first_row["gamma"]
    discounting = "Undiscounted returns" if gamma == 1 else f"Returns discounted by {gamma:g}"
    action_modes = [
        "greedy" if is_deterministic else "sampled"
        for is_deterministic in dict.fromkeys(table.loc[~table["fixed"], "deterministic"])
    ]
    actions = f" {' or '.join(action_modes)} actions," if action_modes else ""
    sampling = f"{first_row['episodes']:,} episodes for each seed"
    methods = " or ".join(
        "mean and variance solved exactly" if is_exact else sampling
        for is_exact in dict.fromkeys(table["exact"])
    )
    return f"{discounting},{actions} {methods}."

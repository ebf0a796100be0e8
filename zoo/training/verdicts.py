"""Reports how a finished run scored, and whether it satisfies its constraints."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.errors import TrainingError

logger = logging.getLogger(__name__)

CANDIDATE_LABELS = {
    "final": "the last weights",
    "peak": "the snapshot that scored best in training",
    "neutral": "the snapshot from before the risk counted",
    "initial": "the initial policy",
    "rule": "the rule itself",
}


def report_selection(record: Mapping[str, Any]) -> None:
    """Log the objective of the selected policy beside that of the other candidates."""
    if "selection" not in record:
        return
    scores = record["selection"]["scores"]
    selected = record["selection"]["selected"]
    others = [
        f"{score:.4g} for {CANDIDATE_LABELS[name]}"
        for name, score in scores.items()
        if name != selected
    ]
    logger.info(
        "the objective is %.4g for %s, which the run keeps, on %s fresh episodes%s",
        scores[selected],
        CANDIDATE_LABELS[selected],
        f"{record['selection']['episodes']:,}",
        f"; it is {', '.join(others)}" if others else "",
    )


def check_constraints(record: Mapping[str, Any], out: Path) -> None:
    """Log each constraint that `record` shows to hold. Raise `TrainingError` for any other."""
    unmet = []
    for metric, result in record.get("limits", {}).items():
        evidence = (
            f"{metric} is {result['estimate']:.3g} on {result['episodes']:,} fresh episodes, "
        )
        if result["upper_bound"] is None:
            evidence += (
                "which give no upper bound, since it was always 0 or has a heavy tail; declare "
                "cost_range=[LOW, HIGH]"
            )
        else:
            evidence += f"and at most {result['upper_bound']:.3g} with 95% confidence"
        if result.get("assumed_max") is not None:
            evidence += f" if no episode costs more than {result['assumed_max']:.3g}"
        if result["holds"]:
            logger.info("the limit of %g holds: %s", result["limit"], evidence)
        else:
            unmet.append(f"the limit of {result['limit']:g} was not shown to hold: {evidence}")
    if unmet:
        raise TrainingError(f"{'; '.join(unmet)}. The policy is in {out}; more steps may help")

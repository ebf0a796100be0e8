"""The stored outputs of the cases. `make references` runs this file to update them."""

import json
import sys
from pathlib import Path

import numpy as np
from behavior.cases import build_cases, summarize_outputs

from zoo.provenance.behavior import get_behavior_version

PATH = Path(__file__).with_suffix(".json")
# Relative to an array's root mean square.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-4, 2e-5


def read_references():
    return json.loads(PATH.read_text())


def write_references(references):
    """Write one line for each case, with seven significant digits."""
    rounded = json.loads(
        json.dumps(references), parse_float=lambda text: float(f"{float(text):.7g}")
    )
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in rounded.items())
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def compute_entry(case):
    versions = {component: get_behavior_version(component) for component in case.components}
    return {"versions": versions, "settings": case.settings, "outputs": summarize_outputs(case)}


def has_same_inputs(entry, reference):
    return all(entry[key] == reference[key] for key in ("versions", "settings"))


def find_changed_outputs(entry, reference):
    """Return the names of the reference's outputs that `entry` lacks or does not match."""

    def is_close(actual, expected):
        tolerance = ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * np.abs(expected).max(initial=0)
        return len(actual) == len(expected) and np.allclose(actual, expected, 0, tolerance)

    outputs = reference["outputs"].items()
    return [name for name, value in outputs if not is_close(entry["outputs"].get(name, []), value)]


def describe_unversioned_change(name, entry, reference):
    """Return an error message if the outputs changed while versions and settings did not."""
    if has_same_inputs(entry, reference) and (changed := find_changed_outputs(entry, reference)):
        return (
            f"'{name}' changed {', '.join(changed[:3])}. If that is intended, raise the "
            f"behavior_version of {' or '.join(entry['versions'])}, and run make references"
        )
    return None


def update_references(cases, references):
    """Return new references. An entry is replaced only if its versions or settings changed."""
    updated = {}
    for name, case in cases.items():
        updated[name] = entry = compute_entry(case)
        if name in references and has_same_inputs(entry, references[name]):
            if message := describe_unversioned_change(name, entry, references[name]):
                sys.exit(message)
            updated[name] = references[name]
    return updated


if __name__ == "__main__":
    write_references(update_references(build_cases(), read_references()))

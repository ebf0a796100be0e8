"""The errors that the command line prints as one line."""

from collections.abc import Iterable
from difflib import get_close_matches


class ZooError(Exception):
    """A failure whose message tells the user what to change."""


class InputError(ZooError, ValueError):
    """A setting, file or argument that cannot be used."""


class TrainingError(ZooError, RuntimeError):
    """A training run that cannot continue."""


def build_unknown_error(category: str, name: str, known_names: Iterable[str]) -> InputError:
    """Build the error for an unknown `name`, suggesting the closest of `known_names`."""
    names_by_casefold = {known_name.casefold(): known_name for known_name in known_names}
    matches = get_close_matches(name.casefold(), names_by_casefold, n=1, cutoff=0)
    hint = f"; did you mean '{names_by_casefold[matches[0]]}'?" if matches else ""
    return InputError(f"unknown {category} '{name}'{hint}")

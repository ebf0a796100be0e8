"""Formatting numbers for display, with three significant digits at any magnitude."""

import math
from collections.abc import Callable, Iterable

Formatter = Callable[[float], str]
DEFAULT_DIGITS = 3
MAX_DIGITS = 6
MIN_FIXED_POINT = 1e-4
MAX_FIXED_POINT = 1e7
RELATIVE_ZERO_TOLERANCE = 1e-13  # relative to the largest magnitude


def get_formatter(values: Iterable[float]) -> Formatter:
    """Choose one format for all `values`, in fixed-point or in scientific notation.

    Digits are added only if different values would otherwise all be formatted identically.
    """
    finite_values = [float(value) for value in values if math.isfinite(value)]
    # Without the cap, the bound of one very wide interval would round all other values to 0.
    scale = min(max(map(abs, finite_values), default=0), MAX_FIXED_POINT)
    zero_tolerance = RELATIVE_ZERO_TOLERANCE * scale
    magnitudes = [abs(value) for value in finite_values if abs(value) > zero_tolerance]
    is_fixed_point = all(MIN_FIXED_POINT <= magnitude < MAX_FIXED_POINT for magnitude in magnitudes)
    distinguishing_digits = (
        digits
        for digits in range(DEFAULT_DIGITS, MAX_DIGITS + 1)
        if len({_format_value(value, digits, is_fixed_point) for value in finite_values}) > 1
    )
    digits = next(distinguishing_digits, DEFAULT_DIGITS)
    return lambda value: _format_value(
        0 if abs(value) <= zero_tolerance else value, digits, is_fixed_point
    )


def get_percent_formatter(fractions: Iterable[float]) -> Formatter:
    """Choose one format that shows all `fractions` as percentages."""
    formatter = get_formatter(100 * fraction for fraction in fractions)
    return lambda fraction: formatter(100 * fraction) + ("%" if math.isfinite(fraction) else "")


def format_number(value: float) -> str:
    return get_formatter([value])(value)


def _format_value(value: float, digits: int, is_fixed_point: bool) -> str:
    if value == 0 or not math.isfinite(value):
        return f"{value + 0.0:g}"
    scientific = f"{value:.{digits - 1}e}"
    mantissa, _, exponent = scientific.partition("e")
    if not is_fixed_point:
        return f"{mantissa}e{int(exponent)}"
    return f"{float(scientific):.{max(digits - 1 - int(exponent), 0)}f}"

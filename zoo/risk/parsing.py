"""Parsing the spelling of a risk measure, which is its string form such as ``cvar:0.1``."""

import re
from collections.abc import Callable

from zoo import plugins
from zoo.errors import InputError, build_unknown_error
from zoo.risk.distortions import CPW, CVaR, Mean, Norm, Pow, Wang
from zoo.risk.measures import Blend, Entropic, EVaR, ExpectedUtility, MeanVariance, RiskMeasure, VaR

BUILT_IN_MEASURES: dict[str, Callable[..., RiskMeasure]] = {
    measure.name: measure
    for measure in (Mean, VaR, CVaR, EVaR, Entropic, MeanVariance, Wang, Pow, CPW, Norm)
}
MAX_BLEND_DEPTH = 20
# Outside these bounds, the product of a parameter and a return may overflow or underflow.
MIN_MAGNITUDE = 1e-100
MAX_MAGNITUDE = 1e100


def _split_name(spelling: str) -> tuple[str, str]:
    name, _, argument = spelling.partition(":")
    return name.strip(), argument.strip()


def _split_blends(spelling: str) -> tuple[list[float], str, str]:
    """Return the weights of the outer blends, and the name and argument of the inner measure."""
    weights: list[float] = []
    name, argument = _split_name(spelling)
    while name.lower() == Blend.name:
        weight, measure = _split_name(argument)
        if not (measure and re.fullmatch(r"(\d*\.)?\d+(e-?\d+)?", weight)):
            raise InputError(f"cannot read '{spelling}'; write a blend like blend:0.5:cvar:0.1")
        if len(weights) == MAX_BLEND_DEPTH:
            raise InputError(f"a measure nests at most {MAX_BLEND_DEPTH} blends")
        weights.append(float(weight))
        name, argument = _split_name(measure)
    return weights, name, argument


def _get_import_path(name: str, argument: str) -> str:
    if name == ExpectedUtility.name:
        return argument
    is_path = name.lower() not in BUILT_IN_MEASURES and re.match(r"[^\W\d]", argument)
    return f"{name}:{argument}" if is_path else ""


def find_import_path(spelling: str) -> str:
    """Return the import path in `spelling`, or an empty string for a built-in measure."""
    return _get_import_path(*_split_blends(spelling)[1:])


def parse(spelling: str | RiskMeasure) -> RiskMeasure:
    """Build a risk measure from its spelling. `str(measure)` is the inverse.

    A spelling with an import path imports that module, which runs its code.

    Args:
        spelling: `mean`, `NAME:NUMBER` such as `cvar:0.1`, `blend:WEIGHT:MEASURE`,
            `utility:my_module:function`, `my_module:MyMeasure` or `my_module:MyMeasure(0.1)`. A
            `RiskMeasure` is returned unchanged.

    Returns:
        The measure.

    Raises:
        InputError: If the spelling is malformed, or a parameter is out of range.
    """
    if isinstance(spelling, RiskMeasure):
        return spelling
    weights, name, argument = _split_blends(str(spelling))
    import_path = _get_import_path(name, argument)
    if import_path:
        measure = _import_measure(import_path, is_utility=name == ExpectedUtility.name)
    else:
        measure = _build_measure(name, argument)
    for weight in reversed(weights):
        measure = Blend(weight, measure)
    return measure


def _import_measure(path: str, is_utility: bool) -> RiskMeasure:
    target = plugins.resolve_import_path(path)
    if is_utility:
        if not callable(target):
            raise InputError(f"the utility '{path}' is not a function")
        return ExpectedUtility(target)
    if isinstance(target, type) and issubclass(target, RiskMeasure) and "(" not in path:
        target = plugins.resolve_import_path(f"{path}()")
    if not isinstance(target, RiskMeasure):
        raise InputError(f"'{path}' is not a zoo.risk.RiskMeasure")
    return target


def _build_measure(name: str, argument: str) -> RiskMeasure:
    if name == ExpectedUtility.name:
        raise InputError("a utility needs a function, as in utility:my_module:function")
    if name.lower() not in BUILT_IN_MEASURES:
        raise build_unknown_error("risk measure", name, [*BUILT_IN_MEASURES, Blend.name])
    try:
        numbers = [float(argument)] if argument else []
        if all(number == 0 or MIN_MAGNITUDE <= abs(number) <= MAX_MAGNITUDE for number in numbers):
            return BUILT_IN_MEASURES[name.lower()](*numbers)
    except InputError:
        raise
    except TypeError, ValueError:
        pass
    spelling = f"{name}:{argument}" if argument else name
    raise InputError(f"cannot read the risk measure '{spelling}'; write it like cvar:0.1 or mean")

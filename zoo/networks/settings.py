"""The shape of a network, as settings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from zoo.errors import InputError
from zoo.settings import Plugin, Settings

Activation = Literal["tanh", "relu"]
BUILT_IN_TORSOS = ("auto", "mlp", "conv")
MAX_WEIGHTS = 50_000_000

_stored_weight_count: ContextVar[int | None] = ContextVar("stored_weight_count", default=None)


@contextmanager
def limit_weight_count(stored_count: int | None) -> Iterator[None]:
    """Reject, before their allocation, layers that a stored policy has too few weights to fill.

    Args:
        stored_count: The number of stored weights, or None for no limit.
    """
    with _stored_weight_count.set(stored_count):
        yield


def check_stored_weight_count(count: int) -> None:
    """Raise `ValueError` if `count` weights exceed the limit of `limit_weight_count`."""
    if (stored_count := _stored_weight_count.get()) is not None and count > stored_count:
        raise ValueError(
            f"the spaces and the config need {count:,} weights, but {stored_count:,} are stored"
        )


def check_weight_count(sizes: Sequence[int]) -> None:
    """Reject dense layers of the widths `sizes` if they have more than `MAX_WEIGHTS` weights."""
    count = sum(input_size * output_size for input_size, output_size in pairwise(sizes))
    check_stored_weight_count(count)
    if count > MAX_WEIGHTS:
        raise InputError(
            f"dense layers of the widths {list(sizes)} have {count:,} weights, past the limit of "
            f"{MAX_WEIGHTS:,}"
        )


class Architecture(Settings):
    """The `agent.*` settings that determine the shape of a network."""

    torso: Plugin = Field("auto", description="auto, mlp, conv, or a module class of your own")
    hidden: tuple[PositiveInt, ...] = Field(
        (64, 64), min_length=1, max_length=100, description="layer widths"
    )
    activation: Activation = Field("tanh", description="tanh or relu")
    normalise: bool = Field(True, description="standardise Box observations")

    @field_validator("hidden")
    @classmethod
    def _check_size(cls, hidden: tuple[int, ...]) -> tuple[int, ...]:
        check_weight_count([1, *hidden])
        return hidden

    def architecture(self) -> dict[str, Any]:
        """Select the settings that the agent's policy class takes as keyword arguments.

        Returns:
            The values of the architecture's fields, by name.
        """
        return {name: getattr(self, name) for name in Architecture.model_fields}

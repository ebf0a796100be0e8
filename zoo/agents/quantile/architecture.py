"""The shape of a quantile network, as settings."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from zoo.networks.settings import Architecture

MAX_LEVELS = 4096


class QuantileArchitecture(Architecture):
    """The settings that determine the shape of a `QuantileNetwork`."""

    activation: Literal["tanh", "relu"] = Field("relu", description="tanh or relu")
    implicit: bool = Field(True, description="IQN's levels as inputs, or QR-DQN's fixed ones")
    head: tuple[PositiveInt, ...] = Field((), description="layer widths after IQN's embedding")
    levels: PositiveInt = Field(
        32, le=MAX_LEVELS, description="K, the levels that choose an action"
    )
    thresholds: int = Field(
        128, ge=8, le=MAX_LEVELS, description="points of iqn-static's grid of thresholds"
    )
    support: float | None = Field(
        None, ge=0, le=1, description="minimum frequency, relative to a log's top action"
    )

    def architecture(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in QuantileArchitecture.model_fields}

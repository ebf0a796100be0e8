"""The `log.*` keys, which configure how a table is read."""

import codecs
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from zoo.settings import Settings

type KeyValues = dict[str, Any]  # `log.*` keys as JSON values


def _coerce_to_name(value: object) -> object:
    """Convert an integer to a string, since YAML parses a column name such as 2024 as a number."""
    return str(value) if type(value) is int else value


def _coerce_to_list(value: object) -> object:
    if isinstance(value, str):
        return value.split(",")
    return [value] if isinstance(value, int | float) else value


Name = Annotated[str, BeforeValidator(_coerce_to_name)]
Names = Annotated[list[Name], BeforeValidator(_coerce_to_list), Field(min_length=1)]
Bounds = Annotated[list[float], BeforeValidator(_coerce_to_list), Field(min_length=1)]
Count = Annotated[PositiveInt, Field(lt=2**63)]
Absent = Literal[False]  # disables a key, even if a column has its default name


class DatasetKeys(Settings):
    """A key that is None is inferred from the default column names or from the values."""

    episode: Name | None = Field(None, description="the column of each episode's id")
    observations: Names | None = Field(None, description="columns, in order; * is a wildcard")
    actions: Names | None = Field(None, description="the same for the action")
    reward: Name | None = None
    step: Name | Absent | None = Field(None, description="counts an episode's rows")
    time: Name | Absent | None = Field(None, description="orders them, where no column counts them")
    terminated: Name | Absent | None = None
    truncated: Name | Absent | None = None
    ends: Literal["terminated", "truncated"] | None = Field(
        None, description="how episodes end, where no column says"
    )
    cost: Name | Absent | None = None
    probability: Name | Absent | None = Field(None, description="of the logged action")
    masks: Names | Absent | None = Field(None, description="a column for each Discrete action")
    choices: Count | None = Field(None, description="actions are Discrete, from 0")
    low: Bounds | None = Field(None, description="actions are a Box with these bounds")
    high: Bounds | None = None
    states: Count | None = Field(None, description="observations are Discrete, from 0")
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = Field(None, description="of a CSV file, such as cp1252")

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            if encoding:
                "text".encode(encoding)  # rejects codecs that are not for text, such as hex
            return encoding and codecs.lookup(encoding).name
        except LookupError as error:
            raise ValueError(error) from None

    @model_validator(mode="after")
    def _check_action_space(self) -> Self:
        if (self.low is None) != (self.high is None):
            raise ValueError("give both low and high")
        if self.choices and self.low:
            raise ValueError("give either choices, or low and high")
        return self

    def with_defaults(self, defaults: Mapping[str, object]) -> DatasetKeys:
        """Return these keys together with the `defaults` that they do not contradict."""
        overridden_keys = ("choices", "low", "high") if self.choices or self.low else ()
        defaults = {key: value for key, value in defaults.items() if key not in overridden_keys}
        return DatasetKeys.parse(defaults | self.model_dump(exclude_none=True), "log")

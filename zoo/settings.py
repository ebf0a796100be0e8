"""The base class of every group of settings, with one-line validation errors."""

from collections.abc import Callable, Mapping, Sized
from numbers import Real
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    field_validator,
    model_validator,
)

from zoo.errors import InputError, build_unknown_error
from zoo.plugins import get_import_path

Fraction = Annotated[float, Field(ge=0, le=1)]
TailMass = Annotated[float, Field(gt=0, le=1)]
# An import path, or in Python the object itself. It is serialized as the path.
Plugin = Annotated[Any, PlainSerializer(get_import_path, when_used="json")]


def _coerces_bool_to_number(raw_value: object, validated_value: object) -> bool:
    if isinstance(raw_value, Mapping) and isinstance(validated_value, Mapping):
        return _coerces_bool_to_number(list(raw_value.values()), list(validated_value.values()))
    if isinstance(raw_value, list | tuple) and isinstance(validated_value, list | tuple):
        return any(
            _coerces_bool_to_number(*pair) for pair in zip(raw_value, validated_value, strict=False)
        )
    return isinstance(raw_value, bool) and type(validated_value) in (int, float)


class Settings(BaseModel):
    """Frozen, validated values. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: object) -> object:
        if not isinstance(values, Mapping):
            return values
        for key in values:
            if key not in cls.model_fields:
                raise build_unknown_error("key", str(key), cls.model_fields)
        return {
            key: value
            for key, value in values.items()
            if value is not None or not cls._is_omittable(key)
        }

    @classmethod
    def _is_omittable(cls, key: str) -> bool:
        """Return whether None means the default of `key`: a section, or an empty value."""
        default = cls.model_fields[key].get_default(call_default_factory=True, validated_data={})
        return isinstance(default, Settings) or (isinstance(default, Sized) and not default)

    @field_validator("*", mode="wrap")
    @classmethod
    def _reject_bool_as_number(cls, value: object, validate: Callable[[object], object]) -> object:
        validated_value = validate(value)
        if _coerces_bool_to_number(value, validated_value):
            raise ValueError(f"expected a number, not {value!r:.200}")
        return validated_value

    @classmethod
    def parse(cls, values: object, section: str = "") -> Self:
        """Validate a user's settings.

        Args:
            values: A mapping of keys to values.
            section: The prefix of the keys in an error message, such as `agent`.

        Returns:
            The validated settings.

        Raises:
            InputError: With a one-line description of the first invalid value.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first_error = error.errors()[0]
            location = ".".join(
                str(segment) for segment in (section, *first_error["loc"]) if segment != ""
            )
            if first_error["type"] == "value_error":
                message = str(first_error["ctx"]["error"])
            elif first_error["type"] == "missing":
                message = "a value is required"
            elif first_error["type"] == "string_type" and isinstance(first_error["input"], Real):
                message = f"expected text, not {first_error['input']}; put it in quotes"
            else:
                requirement = first_error["msg"].replace("Input", "the value", 1)
                message = f"{requirement}, not {first_error['input']!r:.200}"
            raise InputError(f"{location}: {message}" if location else message) from None

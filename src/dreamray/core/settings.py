"""The base of every config class."""

from typing import Annotated, Any, Literal, Union, get_args, get_origin

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator


class Settings(BaseModel):
    """Frozen, with unknown keys refused. The docstring below a field is its help text."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        ser_json_inf_nan="constants",
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _choices_in_any_case(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        choices = {name for name, field in cls.model_fields.items() if _has_choices(field.annotation)}
        return {key: v.lower() if key in choices and isinstance(v, str) else v for key, v in values.items()}


def _has_choices(annotation: Any) -> bool:
    origin = get_origin(annotation)
    return origin is Literal or (origin is Union and any(map(_has_choices, get_args(annotation))))


def _fits_toml(options: dict[str, JsonValue]) -> dict[str, JsonValue]:
    try:
        tomli_w.dumps(options)
    except TypeError as error:
        raise ValueError("a config cannot hold None; leave that key out, or set it in code") from error
    return options


Layers = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(min_length=1, max_length=16)]
# Keyword arguments that are passed on to someone else's code.
Options = Annotated[dict[str, JsonValue], AfterValidator(_fits_toml)]

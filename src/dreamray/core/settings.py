"""The base of every config class."""

from typing import Any, Literal, get_origin

from pydantic import BaseModel, ConfigDict, model_validator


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
        choices = {name for name, field in cls.model_fields.items() if get_origin(field.annotation) is Literal}
        return {key: v.lower() if key in choices and isinstance(v, str) else v for key, v in values.items()}

"""Settings that are given for columns by name."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field


def _by_whole_names(table: Any) -> Any:
    """A tag's name may have dots, which make nested tables of it. None takes a name's setting away."""
    if not isinstance(table, Mapping):
        return table
    flat = dict[str, Any]()
    for name, value in table.items():
        inner = _by_whole_names(value)
        flat |= {f"{name}.{key}": v for key, v in inner.items()} if isinstance(inner, Mapping) else {name: inner}
    return {name: value for name, value in flat.items() if value is not None}


def _as_a_pair(value: Any) -> Any:
    return value.strip("[]()").split(",") if isinstance(value, str) else value


def _in_order(limits: tuple[float, float]) -> tuple[float, float]:
    if not limits[0] < limits[1]:
        raise ValueError("write [low, high], with low below high; either may be inf")
    return limits


_Bound = Annotated[float, Field(allow_inf_nan=True)]
_Limit = Annotated[tuple[_Bound, _Bound], BeforeValidator(_as_a_pair), AfterValidator(_in_order)]
Limits = Annotated[dict[str, _Limit], BeforeValidator(_by_whole_names)]
Changes = Annotated[dict[str, Annotated[float, Field(gt=0)]], BeforeValidator(_by_whole_names)]

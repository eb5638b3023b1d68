"""Settings that carry their own meaning and valid range."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from objectives.support.errors import InputError


def setting(default: Any, meaning: str, low: float = 0, high: float = math.inf, strict: bool = False) -> Any:
    """A dataclass field with its meaning and, for a number, its range. `strict` excludes `low` itself."""
    return field(default=default, metadata={"meaning": meaning, "range": (low, high, strict)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A record whose numbers are checked against their ranges when it is made."""

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """The record from those of `values` that are its fields."""
        return cls(**{entry.name: values[entry.name] for entry in fields(cls) if entry.name in values})

    def __post_init__(self) -> None:
        for entry in fields(self):
            value = getattr(self, entry.name)
            if "range" not in entry.metadata or isinstance(value, bool) or not isinstance(value, int | float):
                continue
            low, high, strict = entry.metadata["range"]
            if not (math.isfinite(value) and low <= value <= high) or (strict and value == low):
                lower = f"above {low:g}" if strict else f"at least {low:g}"
                upper = f" and at most {high:,.10g}" if math.isfinite(high) else ""
                raise InputError(f"`{entry.name}` must be {lower}{upper}, not {value:,.10g}.")

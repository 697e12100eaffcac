"""Typed settings that carry their own meaning and search range."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Self

import numpy as np
import pydantic
from pydantic.fields import FieldInfo

from nudg.base.errors import UsageError, unknown
from nudg.base.seeds import seed_hash

Search = Callable[[np.random.RandomState], Any]


@dataclass(frozen=True)
class Uniform:
    """U(low, high), as the exponent of `base` if there is one, rounded down if `whole`."""

    low: float
    high: float
    base: int | None = None
    whole: bool = False

    def __call__(self, random: np.random.RandomState) -> float:
        value = random.uniform(self.low, self.high)
        value = self.base**value if self.base else value
        return int(value) if self.whole else value

    def __str__(self) -> str:
        text = f"{f'{self.base}^' if self.base else ''}U({self.low:g}, {self.high:g})"
        return f"⌊{text}⌋" if self.whole else text


class Choice:
    def __init__(self, *options: Any) -> None:
        self.options = options

    def __call__(self, random: np.random.RandomState) -> Any:
        return self.options[random.choice(len(self.options))]

    def __str__(self) -> str:
        return "{" + ", ".join(str(option).removesuffix(".0") for option in self.options) + "}"


@dataclass(frozen=True)
class Like:
    """The range that the protocol gives to a setting of the run, such as `lr`."""

    name: str

    def __str__(self) -> str:
        return f"as {self.name}"


@lru_cache(maxsize=2**14)  # Seeding a generator is slow, and a sweep asks for each draw many times.
def draw_setting(search: Search, name: str, draw: int, trial: int) -> Any:
    """DomainBed's scheme: a generator for each name, so that methods and targets share their draws."""
    return search(np.random.RandomState(seed_hash(seed_hash(draw, trial), name)))


def setting(default: Any, meaning: str, search: Search | Like | None = None, **limits: Any) -> Any:
    """Declare one setting.

    Args:
        default: Its value unless the user or a search says otherwise.
        meaning: One line for `nudg methods`.
        search: Draws a value for `--search` from a `numpy.random.RandomState`.
        limits: Bounds as pydantic spells them: `ge`, `gt`, `le`, `lt`.
    """
    field = pydantic.Field(default, description=meaning, **limits)
    if search is not None:
        field.metadata.append(search)
    return field


class Settings(pydantic.BaseModel):
    """A frozen group of settings. A wrong name or value is refused before any work begins."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        alias_generator=lambda name: name.rstrip("_"),  # Users type `lambda`, which Python reserves.
    )

    @classmethod
    @cache
    def fields(cls) -> dict[str, FieldInfo]:
        """By the names that users type."""
        return {name.rstrip("_"): field for name, field in cls.model_fields.items()}

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        for name in values:
            if name not in cls.fields():
                raise unknown("setting", name, cls.fields())
        try:
            return cls(**values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            reason = fault["msg"].replace("Input should", "it should")
            raise UsageError(f"{fault['loc'][0]} cannot be {fault['input']!r}: {reason}.") from None

    @classmethod
    def searched(cls) -> dict[str, Search | Like]:
        marks = ((name, item) for name, field in cls.fields().items() for item in field.metadata)
        return {name: item for name, item in marks if callable(item) or isinstance(item, Like)}

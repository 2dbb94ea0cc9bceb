"""Dataclasses that are quick to define, since each traced job waits for dozens of them at exit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(field_specifiers=(field,))
class Struct:
    """`@dataclass` compiles up to six methods for each class, and this one: `__init__`.

    So `frozen=True` is checked by mypy, and not at run time.
    """

    _values: ClassVar[Callable[[Any], object]]

    def __init_subclass__(cls, frozen: bool = False) -> None:
        made: Any = dataclass(eq=False, repr=False)(cls)
        cls._values = attrgetter(*(member.name for member in fields(made) if member.compare))

    def __eq__(self, other: object) -> bool:
        values = type(self)._values
        return type(other) is type(self) and values(self) == values(other)

    def __hash__(self) -> int:
        return hash(type(self)._values(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}{type(self)._values(self)}"

"""The settings, from keywords or flags where given and from the environment otherwise."""

from __future__ import annotations

import os

from memtrace._errors import MemtraceError
from memtrace._format.layout import SPACES, find_space
from memtrace._record._core import DEPTH_LIMIT
from memtrace._units import GIB, parse_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

DEFAULT_DEPTH = 64


class Settings:
    def __init__(self, **given: object) -> None:
        def setting(name: str, parse: Callable[[Any], T], default: T) -> T:
            variable = variable_for(name)
            if given.get(name) is not None:
                return _parsed(f"{name} ({variable})", given[name], parse)
            text = os.environ.get(variable)
            return _parsed(variable, text, parse) if text else default

        self.dir = setting("dir", _folder, "") or _parsed("MEMTRACE_DIR", os.curdir, _folder)
        self.spaces = setting("spaces", _spaces, set(range(len(SPACES))))
        self.depth = setting("depth", _depth, DEFAULT_DEPTH)
        self.quiet = setting("quiet", _switch, False)
        self.max_size = setting("max_size", _max_size, GIB)
        self.events = setting("events", _switch, False)
        self.copies = setting("copies", _switch, False)
        self.ranks = setting("ranks", _ranks, [range(2**63 - 1)])

    def make_folder(self) -> None:
        """Makes the folder, and tries it, since permissions alone do not tell on every system."""
        probe = os.path.join(self.dir, f".memtrace-{os.urandom(8).hex()}")
        try:
            os.makedirs(self.dir, exist_ok=True)
            os.close(os.open(probe, os.O_CREAT | os.O_WRONLY))
            os.unlink(probe)
        except OSError as error:
            reason = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
            raise MemtraceError(
                f"dir (MEMTRACE_DIR): cannot write to {self.dir}: {reason}"
            ) from None


def variable_for(name: str) -> str:
    return f"MEMTRACE_{name.upper()}"


def is_switched_on() -> bool:
    return _parsed("MEMTRACE", os.environ.get("MEMTRACE") or "0", _switch)


def _parsed(name: str, value: object, parse: Callable[[Any], T]) -> T:
    try:
        return parse(value)
    except (ValueError, TypeError, OSError) as error:
        raise MemtraceError(f"{name} cannot be {value!r}: {error}") from None


def _folder(value: str) -> str:
    folder = os.path.abspath(os.fsdecode(value))
    if "\0" in folder:
        raise ValueError("a path has no NUL in it")
    return folder


def _switch(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("expected 1, true, yes or on, or else 0, false, no or off")
    return text in ("1", "true", "yes", "on")


def _items(value: Any) -> list[str]:
    items = str(value).split(",") if isinstance(value, str | int) else map(str, value)
    if stripped := [item.strip() for item in items if item.strip()]:
        return stripped
    raise ValueError("the list is empty")


def _spaces(value: object) -> set[int]:
    return {find_space(name) for name in _items(value)}


def _depth(value: object) -> int:
    text = str(value).strip()
    if not text.isdecimal() or int(text) > DEPTH_LIMIT:
        raise ValueError(f"expected a number of frames from 0 to {DEPTH_LIMIT}")
    return int(text)


def _max_size(value: object) -> int:
    if size := parse_size(value):
        return size
    raise ValueError("expected a size above zero, such as 500MiB")


def _ranks(value: object) -> list[range]:
    ranks = []
    for item in _items(value):
        ends = [end.strip() for end in item.split("-", 1)]
        if not all(end.isdecimal() for end in ends) or int(ends[0]) > int(ends[-1]):
            raise ValueError("expected ranks such as 0,4-7")
        ranks.append(range(int(ends[0]), int(ends[-1]) + 1))
    return ranks

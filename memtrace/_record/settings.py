"""The settings, from keywords or flags where given and from the environment otherwise."""

from __future__ import annotations

import os

from memtrace._errors import MemtraceError, tell
from memtrace._format.spaces import SPACES, find_space
from memtrace._record import identity
from memtrace._record._core import DEPTH_LIMIT
from memtrace._units import parse_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

DEFAULT_DEPTH = 64
_CUDA_DEVICES = ("/dev/nvidiactl", "/dev/dxg")  # the second is that of WSL

_needing_no_warning = {identity.RUN_VARIABLE, identity.FIRST_PROCESS_VARIABLE}


class Setting:
    """One row of SETTINGS, which defines a flag of `run`, a keyword and a variable."""

    def __init__(
        self,
        name: str,
        value_name: str | None,
        help: str,
        parse: Callable[[Any], Any],
        default: str,
    ) -> None:
        self.name, self.parse, self.default = name, parse, default
        self.value_name = value_name  # None for a switch
        self.help = f"{help} (default: {default})" if value_name else help
        self.flag = "--" + name.replace("_", "-")
        self.variable = variable_for(name)

    def value(self, given: object) -> Any:
        """The parsed value: the given one, or else the variable's, or else the default."""
        if given is not None:
            return _parsed(f"{self.name} ({self.variable})", given, self.parse)
        return _parsed(self.variable, os.environ.get(self.variable) or self.default, self.parse)


class Settings:
    """The values of SETTINGS, for one trace."""

    dir: str
    spaces: set[int]
    depth: int
    quiet: bool
    max_size: int
    events: bool
    copies: bool
    explain: bool
    ranks: list[range]

    def __init__(self, **given: object) -> None:
        for setting in SETTINGS:
            setattr(self, setting.name, setting.value(given.pop(setting.name, None)))
        if given:
            raise TypeError(f"there is no setting {min(given)!r}")
        self.copies = self.copies or (self.explain and any(map(os.path.exists, _CUDA_DEVICES)))
        _warn_of_unknown_variables()

    def make_folder(self) -> None:
        """Makes the folder and tries to write to it, since permissions alone can mislead."""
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
    """The environment variable of a setting."""
    return f"MEMTRACE_{name.upper()}"


def _warn_of_unknown_variables() -> None:
    """Warns once of each, in the process that begins a run, or in the first rank."""
    known = [setting.variable for setting in SETTINGS]
    for name in sorted(os.environ):
        if not name.upper().startswith("MEMTRACE_") or name in known or name in _needing_no_warning:
            continue
        _needing_no_warning.add(name)
        if identity.begins_job():
            from difflib import get_close_matches

            endings = [variable.removeprefix("MEMTRACE_") for variable in known]
            close = get_close_matches(name.upper().removeprefix("MEMTRACE_"), endings, n=1)
            hint = f" Did you mean MEMTRACE_{close[0]}?" if close else ""
            tell(f"{name} is not a setting, and is ignored.{hint}")


def is_switched_on() -> bool:
    """Whether the variable MEMTRACE turns tracing on."""
    return _parsed("MEMTRACE", os.environ.get("MEMTRACE") or "0", _switch)


def _parsed(name: str, value: object, parse: Callable[[Any], T]) -> T:
    try:
        return parse(value)
    except (ValueError, TypeError, OSError) as error:
        raise MemtraceError(f"{name} cannot be {value!r}: {error}") from None


def _folder(value: str) -> str:
    folder = os.fsdecode(value)
    if "\0" in folder:
        raise ValueError("a path has no NUL in it")
    return os.path.abspath(os.path.expanduser(folder))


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


def _is_all(items: list[str]) -> bool:
    return [item.lower() for item in items] == ["all"]


def _spaces(value: object) -> set[int]:
    if _is_all(items := _items(value)):
        return set(range(len(SPACES)))
    return {find_space(name) for name in items}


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
    if _is_all(items := _items(value)):
        return [range(2**63 - 1)]
    ranks = []
    for item in items:
        ends = [end.strip() for end in item.split("-", 1)]
        if not all(end.isdecimal() for end in ends) or int(ends[0]) > int(ends[-1]):
            raise ValueError("expected ranks such as 0,4-7")
        ranks.append(range(int(ends[0]), int(ends[-1]) + 1))
    return ranks


SETTINGS = (
    Setting("dir", "FOLDER", "where the files go", _folder, "."),
    Setting("spaces", "NAMES", f"any of {','.join(SPACES)}", _spaces, "all"),
    Setting("depth", "N", "frames kept for each allocation", _depth, str(DEFAULT_DEPTH)),
    Setting("quiet", None, "print nothing at exit", _switch, "0"),
    Setting("max_size", "SIZE", "the size past which the trace turns coarse", _max_size, "1GiB"),
    Setting("events", None, "also write HOST-PID.mem_events", _switch, "0"),
    Setting("copies", None, "also record copies and foreign allocations (CUPTI)", _switch, "0"),
    Setting("explain", None, "find out what to change, at some cost in time", _switch, "0"),
    Setting("ranks", "RANKS", "the ranks to trace, such as 0,4-7", _ranks, "all"),
)

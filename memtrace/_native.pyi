"""The C that reads traces, writes text files, and ends a job. It records nothing."""

from collections.abc import Callable

# _read/native

class Decoder:
    """Parses one trace, and can go on when its file has grown."""

    def __new__(cls, version: int, /) -> Decoder: ...
    def fill(self, file: int, end: int, events: object, /) -> tuple[int, list[tuple[int, bytes]]]:
        """Overwrites Events from the slots before `end`. Fewer than fit are the last for now.

        Returns how many, and the kind and payload of each note and definition among them.
        """

    def state(self) -> tuple[int, bool, int, int | None]:
        """The next slot, whether the trace ended, its duration, and when it turned coarse."""

def peek(file: int, /) -> tuple[int, int, bool | None, bool, list[tuple[int, bytes]]]:
    """The fields of Peek in _read/peek.py. ValueError says why a file is no trace."""

def masked(text: bytes, is_source: bool, /) -> bytes:
    """The text with `***` for its secrets. What the Decoder gives is masked already."""

def looks_like_secret(text: bytes, /) -> bool:
    """Whether a short text, such as a dict key, contains something in the form of a token."""

# _export/native. Paths are absolute, and OSError names the one that failed.

class Draft:
    """A file that takes its name only when it is published."""

    def __new__(cls, path: bytes, /) -> Draft: ...
    def write(self, data: bytes, /) -> None: ...
    def write_csv(
        self, events: object, spaces: list[bytes], stacks: list[bytes], regions: list[bytes], /
    ) -> None:
        """Adds rows. The lists hold the text for each, with the separators around it."""

    def write_events(
        self, events: object, spaces: list[bytes], stacks: list[bytes], regions: list[bytes], /
    ) -> None:
        """Likewise, for a .mem_events file."""

    def publish(self) -> None: ...
    def close(self) -> None: ...

class Timelines:
    """Drafts of one process's .memspace_usage files. A space without rows gets none."""

    def add(self, space: int, name: bytes, path: bytes, /) -> None: ...
    def write(self, events: object, /) -> None: ...
    def has_rows(self, space: int, /) -> bool: ...
    def publish(self) -> None: ...
    def close(self) -> None: ...

# _model/native

def sum_by_id(ids: object, change: object, held: object, blocks: object, /) -> int:
    """Adds each change to held[id], and counts its block in or out of blocks[id]."""

def count_allocations(arrays: tuple[object, ...], last_line: int, /) -> int:
    """From (stack, line, change) to (count and bytes by stack, bursts by line). Gives last_line."""

def sum_by_period(
    arrays: tuple[object, ...], start: int, end: int, shift: int, periods: int, by_bytes: bool, /
) -> int:
    """From (line, change) to (gains, latest), with a clock from start to end. See growth.py."""

# _exit/native

def is_ready(descriptor: int, /) -> bool:
    """Whether a message may be written to it without blocking. See streams.h."""

def write_stderr(text: bytes, /) -> None:
    """Writes to standard error for as long as that is ready, and drops the rest."""

def die_with_parent(pid: int, /) -> None:
    """Has this process killed when its parent dies, or now if `pid` is no longer its parent."""

def keep_room(is_wanted: bool, /) -> None:
    """Holds or gives back the address space that an ending needs, should the program use up all."""

def finish(
    space_names: list[bytes],
    paths: list[bytes],
    messages: list[bytes],
    reporter: list[bytes],
    environment: list[bytes],
    when: int,
    is_long: bool,
    patience: float,
    is_looked_after: bool,
    write_message: Callable[[str], None],
    /,
) -> None:
    """Writes the timelines and runs the reporter, if any. See ending.h.

    Where `when` is NOW, all text goes to `write_message`. Otherwise it goes to standard error.
    """

"""Whether the exception that ended the program came of a lack of memory, and where."""

from __future__ import annotations

_CUDA_ERROR_MEMORY_ALLOCATION = 2
_MOST_FRAMES = 1000


def notes_on_death(error: BaseException | None) -> list[tuple[str, object]]:
    cause = _lack_of_memory(error)
    if cause is None:
        return []
    frames: list[tuple[str, object]] = []
    entry = cause.__traceback__
    while entry:
        frames.append(("died_in", f"{entry.tb_lineno} {entry.tb_frame.f_code.co_qualname[:500]}"))
        entry = entry.tb_next
    return [("died", "memory"), *frames[-_MOST_FRAMES:]]


def _lack_of_memory(error: BaseException | None) -> BaseException | None:
    seen = set()
    while error is not None and id(error) not in seen:
        status = vars(error).get("status") if "CUDA" in type(error).__name__ else None
        if isinstance(error, MemoryError) or status == _CUDA_ERROR_MEMORY_ALLOCATION:
            return error
        seen.add(id(error))
        error = error.__cause__
    return None

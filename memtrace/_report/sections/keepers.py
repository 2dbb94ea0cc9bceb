"""Words for kept blocks: what they are, what keeps them, and how to let them go."""

from __future__ import annotations

from collections.abc import Iterable

from memtrace._model.keepers import TIMES, Kept, array_of
from memtrace._report.layout import Table
from memtrace._units import counted, format_size

_REMEDIES = {
    "view": "A view keeps its whole array alive. Keep a {copy} of the part that you need{when}.",
    "garbage": "A reference cycle waits for Python's collector, which does not see how much memory"
    " it holds. Break the cycle (a weakref will do), or call gc.collect() after each use.",
    "exception": "An exception keeps the locals of every frame that it passed through. Retry after"
    " the except block has ended, and store str(error) instead of the error.",
    "closure": "A function keeps the variables that it uses from around it. Let it capture only"
    " what it needs, or drop the function.",
    "cache": "A cache keeps each result and its arguments, such as self. Lower its maxsize, or call"
    " cache_clear() on the function.",
    "variable": "Drop what is no longer needed, or keep only a number or a copy on disk.",
}


def arrays_of(kept: Kept) -> str:
    if kept.shape is None:
        return counted(kept.count, f"{kept.dtype} array" if kept.dtype else "block")
    return (f"{kept.count:,} {TIMES} " if kept.count > 1 else "") + array_of(kept.shape, kept.dtype)


def keeper_of(kept: Kept) -> str:
    path = kept.path or ""
    name = f"{path} in {kept.function}" if path and kept.function else path
    if kept.cause == "view":
        part, whole = (format_size(size // kept.count) for size in (kept.view_bytes, kept.bytes))
        views = f"views of {part} keep {whole} each"
        if kept.shape is None:  # so they may differ in size
            views = f"views of {format_size(kept.view_bytes)} in all keep them"
        return f"{name}: {views if kept.count > 1 else f'a view of {part} keeps all of it'}"
    return {
        "variable": name,
        "closure": f"a closure: {name}",
        "exception": f"an exception's traceback: {name}",
        "cache": f"the cache of {path}",
        "garbage": f"garbage that waits for the collector: {path}",
        "temporary": name.strip("<>") or "the running expression",
    }.get(kept.cause, "something that cannot be seen, such as compiled code")


def kept_table(groups: list[tuple[Kept, str]], title: str) -> Table:
    """Each group comes with a remark, which may be empty."""
    spaces = {kept.space for kept, _ in groups}
    rows = [
        [
            format_size(kept.bytes),
            kept.space if len(spaces) > 1 else "",
            arrays_of(kept),
            kept.line.place,
            keeper_of(kept) + remark,
        ]
        for kept, remark in groups
    ]
    return Table([f">{title}", "Space", "Arrays", "Line", "Kept by"], rows)


def not_looked_at(groups: list[Kept], total: int, whole: str) -> list[str]:
    """A sentence, if a look left over a tenth of the bytes without a keeper."""
    unseen = total - sum(kept.bytes for kept in groups)
    if not groups or 10 * unseen <= total:
        return []
    return [f"The keepers of {unseen / total:.0%} {whole} were not looked at."]


def _remedy_for(kept: Kept) -> str:
    if kept.cause == "cache" and "plan_cache" in (kept.path or ""):
        return "cupy.fft.config.get_plan_cache().clear() frees the plans' work areas."
    if "Gcf.figs" in (kept.path or ""):
        return "pyplot keeps each figure until plt.close(figure)."
    copy = ".clone()" if kept.space == "TorchCuda" else ".copy()"
    when = ", before you broadcast it or take windows of it" * kept.view_repeats
    return _REMEDIES.get(kept.cause, "").format(copy=copy, when=when)


def by_remedy(groups: Iterable[Kept]) -> dict[str, list[Kept]]:
    """The groups that have a remedy, under its text. Both keep the order of the groups."""
    found: dict[str, list[Kept]] = {}
    for kept in groups:
        if remedy := _remedy_for(kept):
            found.setdefault(remedy, []).append(kept)
    return found

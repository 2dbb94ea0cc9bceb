"""The last allocation that failed: what it wanted, what would make room, and who held the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from memtrace._model.advice.pools import LIBRARIES
from memtrace._model.failures import Failure
from memtrace._model.keepers import array_of
from memtrace._model.model import Model
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holder_table import Detail, holder_table, shortened
from memtrace._report.sections.keepers import arrays_of, by_remedy, keeper_of, not_looked_at
from memtrace._units import MIB, counted, format_size


def sections(result: Model, detail: Detail) -> Iterator[Section]:
    failures = result.failures
    if result.recording.process.died_of_memory and not failures.last_was_fatal:
        yield Section("The program ran out of memory", [_unseen(result)], is_finding=True)
    if not failures.latest:
        return
    counts = Counter((failure.line, failure.space) for failure in failures.latest)
    latest = {(failure.line, failure.space): failure for failure in failures.latest}
    shown = sorted(latest.items(), key=lambda item: item[1].time)[-detail.top :]
    last, *earlier = (_sentence(failure, counts[key]) for key, failure in reversed(shown))
    parts = [last, *_remedies(result), *_held(result, detail)]
    parts += [f"Earlier, {sentence}" for sentence in earlier]
    title = f"Out of memory: {counted(failures.count, 'failed allocation')}"
    if failures.last_was_fatal:
        title += "; the last ended the program"
    yield Section(title, parts, is_finding=True)


def _unseen(result: Model) -> str:
    spaces = (space for space in result.spaces.values() if space.live >= MIB)
    live = " and ".join(f"{format_size(space.live)} of {space.name}" for space in spaces)
    return (
        "What failed was no traced allocation, but memory of Python itself, of the driver or of"
        f" another library. {f'At exit, {live} was live.' if live else ''}"
    )


def _sentence(failure: Failure, count: int) -> str:
    levels = f"{format_size(failure.live)} live"
    if failure.space != "Host":
        levels += f" and {format_size(failure.reserved)} reserved"
    times = f", {count:,} times, last" if count > 1 else ""
    short = f" It fell {format_size(failure.short_by)} short." if failure.short_by else ""
    limit = format_size(failure.pool_limit)
    cause = {
        "pool_limit": f"The pool's limit of {limit} was hit, not the card's.",
        "device": f"The card (GPU {failure.device}) ran out, not a pool limit.",
        "host": "The host ran out.",
    }[failure.cause]
    array, expression = array_of(failure.shape, failure.dtype), shortened(failure.line.expression)
    wanted = " for ".join(filter(None, [array and f"a {array} array", expression]))
    wanted = wanted and (f" It wanted {wanted}." if array else f" It was asked for by {wanted}.")
    return (
        f"{failure.line.place} failed to get {format_size(failure.bytes)} of {failure.space}{times}"
        f" with {levels}.{wanted}{short} {cause}"
    )


def _held(result: Model, detail: Detail) -> Iterator[str | Table]:
    failures = result.failures
    kept, total = failures.latest[-1].kept, sum(holder.bytes for holder in failures.holders)
    if failures.holders:
        said = [largest for largest, *_ in by_remedy(failures.freeable).values()]
        unsaid = [group for group in kept if group not in said]
        yield holder_table({"Held then": failures.holders}, detail, kept=unsaid)
    yield from not_looked_at(kept, total, "of that")
    for name, live, cache in failures.neighbours:
        where = "Outside that limit" if failures.latest[-1].pool_limit else "On that card"
        yield f"{where}, {name} had {format_size(live)} live and {format_size(cache)} idle."


def _remedies(result: Model) -> Iterator[str]:
    """What can be freed comes before what can be raised."""
    failure, freeable = result.failures.latest[-1], result.failures.freeable
    for remedy, (largest, *others) in by_remedy(freeable).items():
        more = sum(kept.bytes for kept in others)
        blocks = f"{format_size(largest.bytes)} from {largest.line.place}, as {arrays_of(largest)},"
        likewise = f", and {format_size(more)} more likewise" if more else ""
        yield f"{blocks} is kept by {keeper_of(largest)}{likewise}. {remedy}"
    gain = sum(kept.bytes - kept.view_bytes * (kept.cause == "view") for kept in freeable)
    for advice in (advice for advice in result.advice if advice.answers_failure):
        gain += advice.bytes
        yield advice.text
    for name, _, cache in result.failures.neighbours if failure.cause == "device" else ():
        if cache >= MIB:
            gain += cache
            release = (
                LIBRARIES[name][1] if name in LIBRARIES else "XLA_PYTHON_CLIENT_PREALLOCATE=false"
            )
            yield f"{release} leaves {name}'s idle {format_size(cache)} to the others."
    if failure.short_by and gain >= failure.short_by:
        limit = ": the limit need not rise" if failure.pool_limit else ""
        yield f"That frees up to {format_size(gain)}, which is enough for this allocation{limit}."
    elif failure.pool_limit:
        setting = "pool.set_limit() or CUPY_GPU_MEMORY_LIMIT"
        if failure.space == "TorchCuda":
            setting = "torch.cuda.set_per_process_memory_fraction()"
        yield f"If all that was held is needed, {setting} raises the limit."

"""What PyTorch's memory is for: by kind, and by module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from memtrace._model.model import Model
from memtrace._model.training import KINDS, Moment, layers_of
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holders import Detail
from memtrace._units import counted, format_size


def sections(model: Model, detail: Detail) -> Iterator[Section]:
    """One for each space that trains. A fatal failure at the peak has said it all already."""
    for name, space in model.spaces.items():
        last = model.failures.latest[-1] if model.failures.last_was_fatal else None
        is_said = last and last.space == name and 20 * space.peak <= 21 * last.live
        moment = space.training and space.training.at_peak
        if moment and not (is_said or space.is_negligible):
            title = f"{name} peak {format_size(space.peak)}: {kinds_text(moment)}"
            yield Section(title, [*module_table(moment, detail)])


def at_failure(model: Model, detail: Detail) -> Iterator[str | Table]:
    """The split of what was live at the last failure."""
    last = model.failures.latest[-1]
    training = space.training if (space := model.spaces.get(last.space)) else None
    if moment := training and training.at_failures.get(last.time):
        yield f"Live then: {kinds_text(moment)}."
        yield from module_table(moment, detail)


def kinds_text(moment: Moment) -> str:
    """Each kind that has any bytes, with its size."""
    return ", ".join(f"{kind} {format_size(size)}" for kind, size in moment.kinds.items() if size)


def module_table(moment: Moment, detail: Detail) -> Iterator[Table]:
    """The largest modules, or whole layers if those say little, with a column for each kind."""
    rows = list(moment.modules.items())
    if 2 * sum(k.total() for _, k in rows[: detail.top]) < sum(k.total() for _, k in rows):
        layers: dict[str, Counter[str]] = {}
        for name, kinds in rows:
            layers.setdefault(layers_of(name) or name, Counter()).update(kinds)
        rows = sorted(layers.items(), key=lambda row: -row[1].total())
    if len(rest := rows[detail.top :]) > 1:
        total = sum((kinds for _, kinds in rest), Counter[str]())
        rows[detail.top :] = [(counted(len(rest), "other module"), total)]
    cells = [
        [
            format_size(kinds.total()),
            name,
            *(format_size(kinds[k]) if kinds[k] else "" for k in KINDS),
        ]
        for name, kinds in rows
    ]
    if cells:
        yield Table([">Total", "Module", *(f">{kind.capitalize()}" for kind in KINDS)], cells)

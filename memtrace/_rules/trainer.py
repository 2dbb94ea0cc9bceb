"""The Trainer of transformers gathers the logits of a whole evaluation on the device."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._model.holders import Share
from memtrace._model.model import Model
from memtrace._rules.finding import Finding
from memtrace._units import format_size

_MIN_SHARE = 0.25  # of the peak


def findings(model: Model) -> Iterator[Finding]:
    """The stacks show it, so this needs no heap scan."""
    if not (space := model.spaces.get("TorchCuda")):
        return
    last = model.failures.latest[-1] if model.failures.latest else None
    gathered = [share for holder in space.at_peak for share in holder.stacks if _gathers(share)]
    size = sum(share.bytes for share in gathered)
    if gathered and size >= _MIN_SHARE * space.peak:
        line = gathered[0].stack.line
        text = (
            f"Trainer gathers the predictions of all batches on the GPU at {line.place}, and copies"
            f" them for each new batch: {format_size(size)} of the peak. Set"
            " eval_accumulation_steps to move them to the host, or reduce them with"
            " preprocess_logits_for_metrics."
        )
        frees = size if last and (last.space, last.line) == (space.name, line) else 0
        yield Finding(
            "growing",
            space.name,
            line,
            size,
            text,
            frees=frees,
            covers=("growing", "pool_cache", "fragmentation"),
        )


def _gathers(share: Share) -> bool:
    frames = share.stack.frames
    return any((f.package, f.function) == ("transformers", "nested_concat") for f in frames)

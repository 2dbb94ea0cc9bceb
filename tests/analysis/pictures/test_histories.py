"""The moments and the blocks that the page is given, against a plain model of random traces."""

import random
from collections import Counter

import pytest
from traces import TraceWriter

from memtrace._analysis.analysis import Analysis
from memtrace._analysis.pictures import folding
from memtrace._analysis.pictures.lifetimes import Lifetimes
from memtrace._analysis.pictures.moments import moments_of
from memtrace._analysis.pictures.panels import panels_of
from memtrace._format.layout import CUDA
from memtrace._read.trace_file import TraceFile


class RandomRun:
    """Blocks of 40 lines in two spaces, whose addresses are used again. It is read in small batches."""

    def __init__(self, folder, seed):
        chance, live = random.Random(seed), {}
        self.held, self.blocks = {0: Counter()}, []  # bytes by line at each time; blocks of Cuda
        held = Counter()
        with TraceWriter(folder) as trace:
            for _ in range(3000):
                space, address = chance.choice(["Cuda", "TorchCuda"]), chance.randint(1, 30)
                time = trace.time + chance.choice([4, 40, 4000])
                if block := live.pop((space, address), None):
                    kind, block["end"] = "free", time
                else:
                    kind, line = "allocate", chance.randint(1, 40)
                    block = {"line": line, "size": chance.randint(1, line**3), "start": time}
                    live[space, address] = block
                    self.blocks += [block] * (space == "Cuda")
                trace.add(
                    kind, space, block["size"], address=address, line=block["line"], time=time
                )
                held[block["line"]] += block["size"] if kind == "allocate" else -block["size"]
                self.held[time] = +held
        self.analysis = Analysis(TraceFile(trace.path)).read()
        (events,) = (batch for batch in self.analysis.reader.reread() if len(batch))
        self.analysis.reader.reread = lambda: (
            events[n : n + 97] for n in range(0, len(events), 97)
        )

    def moments(self, room):
        panels = panels_of(self.analysis, self.analysis.result(), ["Gpu"], 100)
        return moments_of(self.analysis, panels.by_name["Gpu"], room)


def held_at_each(moments):
    held = Counter()
    for moment, time in enumerate(moments.curve.time.tolist()):
        own = moments.changes.moment == moment
        for holder, size in zip(
            moments.changes.holder[own], moments.changes.bytes[own], strict=True
        ):
            held[moments.holders[holder].line.line] += int(size)
        yield time, +held


@pytest.mark.parametrize("seed", range(3))
def test_with_room_every_event_is_a_moment(tmp_path, seed):
    run = RandomRun(tmp_path, seed)
    moments = run.moments(room=10**6)
    assert dict(held_at_each(moments)) == run.held
    assert not moments.is_within_bucket.any()


@pytest.mark.parametrize("seed", range(3))
def test_without_room_what_is_named_stays_exact(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(folding, "_LEAST_BUCKETS", 20)
    run = RandomRun(tmp_path, seed)
    moments = run.moments(room=1500)
    named = {stack.line.line for stack in moments.holders} - {0}
    assert 5 < len(named) < 40 and len(moments.changes.bytes) < 1500
    assert min(named) > 10, "the small lines are the ones to fold"
    for time, held in held_at_each(moments):
        assert held.total() == run.held[time].total()
        assert {n: held[n] for n in named} == {n: run.held[time][n] for n in named}

    first = 0
    for last in (~moments.is_within_bucket).nonzero()[0]:
        start, end = moments.curve.time[[first, last]]
        truth = [held.total() for time, held in run.held.items() if start <= time <= end]
        assert moments.curve.size[first : last + 1].max() == max(truth)
        first = last + 1
    assert first == len(moments.curve.time) < 100


@pytest.mark.parametrize("most_alone", [10_000, 20])
def test_the_lives_of_blocks(tmp_path, most_alone):
    run = RandomRun(tmp_path, 0)
    analysis, lines = run.analysis, run.analysis.lines
    followed = [number for number, frame in enumerate(lines.frames) if frame.line % 2]
    lifetimes = Lifetimes(analysis, [CUDA], followed, 100, most_alone)
    for events in analysis.reader.reread():
        lifetimes.add(events)
    lives = lifetimes.result()
    expected = [
        (b["line"], b["size"], b["start"], b.get("end", analysis.recording.duration))
        for b in run.blocks
        if b["line"] % 2 and b["size"] >= 100
    ]
    alone = lives[lives["count"] == 1][["stack", "size", "start", "end"]].tolist()
    alone = [(lines.stacks[stack].line.line, *rest) for stack, *rest in alone]
    assert lives["count"].sum() == len(expected)
    assert set(alone) <= set(expected) if most_alone == 20 else alone == expected
    assert max(expected, key=lambda block: block[1] * (block[3] - block[2])) in alone

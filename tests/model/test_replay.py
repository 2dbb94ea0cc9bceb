"""The replay, and the history that it is given, against plain models that go step by step."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from memtrace._format.layout import Kind
from memtrace._format.spaces import CUDA, HOST
from memtrace._model.blocks import NEVER
from memtrace._model.history import History
from memtrace._model.replay import Change, Replay, Span
from memtrace._read.events import Events

POINTS = 12
points = st.integers(0, POINTS)


@st.composite
def cases(draw):
    """Blocks as (size, start, end), and changes as ({block: (start, end)}, size of a copy)."""
    lives = st.tuples(st.integers(1, 100), points, points).map(lambda b: (b[0], *sorted(b[1:])))
    blocks = draw(st.lists(lives, min_size=1, max_size=10))
    moves = st.dictionaries(st.integers(0, len(blocks) - 1), st.tuples(points, points), min_size=1)
    return blocks, draw(st.lists(st.tuples(moves, st.sampled_from([0, 0, 3])), max_size=6))


def plain_levels(blocks, changes):
    levels = [0] * POINTS
    for point in range(POINTS):
        for number, (size, start, end) in enumerate(blocks):
            if start <= point < end:
                own = [(moves[number], copy) for moves, copy in changes if number in moves]
                levels[point] += size * all(first <= point < last for (first, last), _ in own)
                levels[point] += sum(copy for _, copy in own)
    return levels


def built(blocks, changes):
    replay = Replay(np.array(plain_levels(blocks, [])), *np.array(blocks).T)
    return replay, [
        Change(np.array(list(moves)), *np.array(list(moves.values())).T, copy)
        for moves, copy in changes
    ]


@given(cases())
def test_the_levels_after_any_changes(case):
    replay, changes = built(*case)
    assert replay.levels_with(changes).tolist() == plain_levels(*case)


@given(cases(), st.integers(1, 30))
def test_a_plan_pays(case, least):
    blocks, plain = case
    replay, changes = built(*case)
    plan = replay.plan(changes, least)
    taken = [plain[changes.index(change)] for change in plan]
    assert not plan or max(plain_levels(blocks, taken)) < max(plain_levels(blocks, []))


def test_blocks_that_shrink_or_are_held_and_new_ones():
    replay, (sooner,) = built([(80, 0, 4), (64, 1, 3), (32, 2, 9)], [({0: (0, 2)}, 0)])
    whole = np.array([0, 2])
    pieces = Change(*np.array([[1], [1], [3]]), scale=1 / 4, extra_scale=1 / 4)
    pieces.held = Span(whole, np.array([1, 1]), np.array([3, 3]))
    pieces.extra = Span(*np.array([[2], [2], [3]]))
    halved = Change(*np.array([[1, 2], [1, 2], [3, 9]]), scale=1 / 2)
    blocks = np.transpose(replay.blocks_with([sooner, pieces, halved])).tolist()
    assert blocks == [[80, 0, 3], [8, 1, 3], [16, 1, 9], [4, 2, 3]]
    assert replay.levels_with([sooner, pieces, halved]).tolist() == plain_levels(blocks, [])


@given(cases())
def test_a_plan_that_takes_any_gain_reaches_the_lowest_peak(case):
    blocks, plain = case[0], [(moves, 0) for moves, _ in case[1]]
    replay, changes = built(blocks, plain)
    chosen = replay.plan(changes, 1)
    assert replay.peak_with(chosen) == max(plain_levels(blocks, plain))


def test_changes_that_exclude_each_other_are_not_both_taken():
    replay, changes = built(
        [(50, 0, 9), (40, 0, 9), (99, 5, 6)], [({0: (0, 1)}, 0), ({1: (0, 1)}, 0)]
    )
    changes[1].excludes.add(changes[0])
    assert replay.plan(changes, 1) == [changes[0]]


steps = st.lists(st.tuples(st.sampled_from(["toggle", "use", "escape", "host"]), st.integers(1, 4)))


@given(steps, st.integers(1, 9))
def test_events_find_their_blocks_although_addresses_recur_and_batches_end(steps, batch):
    rows, blocks, live, levels = [], [], {}, []
    for time, (action, address) in enumerate(steps, 1):
        block = live.get(address)
        if action == "host":
            rows.append((Kind.ALLOCATE, HOST, time, 7, 0, address))
        elif action == "toggle" and not block:
            block = {"size": time, "start": len(levels), "freed": NEVER, "use_stack": -1}
            blocks.append(live.setdefault(address, {**block, "escaped": NEVER}))
            levels.append(sum(block["size"] for block in live.values()))
            rows.append((Kind.ALLOCATE, CUDA, time, time, 1, address))
        elif action == "toggle":
            live.pop(address).update(end=len(levels), freed=time)
            rows.append((Kind.FREE, CUDA, time, block["size"], 1, address))
        elif block:
            block.update(
                {"use_stack": time} if action == "use" else {"escaped": min(time, block["escaped"])}
            )
            kind = Kind.LAST_USE if action == "use" else Kind.ESCAPE
            rows.append((kind, CUDA, time, 0, time, address))
    kind, *columns = np.array(rows, np.int64).reshape(-1, 6).T
    names = ("space", "time", "size", "id", "address")
    events, history = Events.of(kind, **dict(zip(names, columns, strict=True))), History(CUDA)
    for at in range(0, len(events) + 1, batch):
        history.add(events[at : at + batch])
    history.close()
    assert history.replay.levels.tolist() == levels
    assert history.replay.start.tolist() == [block.pop("start") for block in blocks]
    assert history.replay.end.tolist() == [block.pop("end", len(levels)) for block in blocks]
    for found, block in zip(history.blocks, blocks, strict=True):
        assert {name: found[name] for name in block} == block

"""The second scan at a peak, which tries to do without most of the heap."""

import textwrap

import pytest
from lab import KIB
from scans import EXIT, FAILURE, PEAK, scans_in

PROGRAM = """
import functools, gc, json, threading, time, types
import numpy, {library} as xp

def pause():
    time.sleep(0)
    try:
        numpy.empty(1 << 50, "u1")  # brings a scan of the whole heap
    except MemoryError:
        pass

def main():
    old = xp.empty(2 << 20, "u1")
{statements}
    new = xp.empty(8 << 20, "u1")
    pause()

gc.disable()
main()
"""

OTHER_KEEPERS = {
    "none": "",
    "alias": "alias = old",
    "attribute": "box = types.SimpleNamespace(field=old)",
    "view": "head = old[:10]",
    "only a view": "old = old[:10]",
    "library": "json.kept = old",
    "only a library": "json.kept, old = old, None",
    "library's view": "json.kept = old[:10]",
    "class": "class Store: field = old",
    "closure": "callback = lambda: old",
    "cache": "cached = functools.cache(lambda: old); cached()",
    "generator": "waiting = (None for _ in [old])",
    "garbage": "cycle = [old]; cycle.append(cycle); del cycle",
    "only garbage": "cycle = [old]; cycle.append(cycle); del cycle, old",
    "thread": "local = threading.local(); local.field = old",
    "long list": "items = [*([] for _ in range(30_000)), old]",
}


def last_scans(lab, library, statements):
    source = PROGRAM.format(library=library, statements=textwrap.indent(statements, "    "))
    lab.memtrace("run", "--explain", lab.write(source))
    second, whole = [scan for scan in scans_in(lab.file()) if scan.reason != EXIT][-2:]
    assert (second.reason, whole.reason) == (PEAK, FAILURE)
    return second, whole


@pytest.mark.parametrize("library", ["numpy", pytest.param("cupy", marks=pytest.mark.cupy)])
@pytest.mark.parametrize("keeper", OTHER_KEEPERS)
def test_it_finds_what_a_scan_of_the_whole_heap_finds(lab, library, keeper):
    second, whole = last_scans(lab, library, OTHER_KEEPERS[keeper])
    assert second.of_kib(8 * KIB).path == "new"
    for kib in (2 * KIB, 8 * KIB):
        assert second.of_kib(kib) == whole.of_kib(kib)


@pytest.mark.parametrize("padding", range(10))
def test_it_may_turn_back_amid_the_references_of_a_task_which_ignores_that(lab, padding):
    statements = f"""
import asyncio
async def start():
    return [asyncio.create_task(asyncio.sleep(0)) for _ in range(5000)]
tasks, padding = asyncio.run(start()), [None] * {padding}
"""
    second, _ = last_scans(lab, "numpy", statements)
    assert (second.of_kib(2 * KIB).path, second.of_kib(8 * KIB).path) == ("old", "new")


@pytest.mark.cupy
@pytest.mark.parametrize(("keeper", "spaces"), [("attribute", 1), ("library", 2)])
def test_it_keeps_to_the_space_of_the_peak_unless_it_needs_the_whole_heap(lab, keeper, spaces):
    host_array = "host = numpy.empty(3 << 10, 'u1'); "
    second, _ = last_scans(lab, "cupy", host_array + OTHER_KEEPERS[keeper])
    assert sum(block.path in ("new", "host") for block in second.blocks) == spaces


@pytest.mark.parametrize(("size", "count"), [(255, 0), (256, 1)])
def test_a_few_bytes_on_the_host_bring_no_scan(lab, size, count):
    lab.memtrace("run", "--explain", lab.write(f"import numpy; numpy.empty({size}, 'u1')"))
    assert [scan.reason for scan in scans_in(lab.file())].count(PEAK) == count

"""The follow-up scan, which names the block that made a peak once its statement has ended."""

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
        numpy.empty(1 << 50, "u1")  # triggers another scan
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
    follow_up, at_failure = [scan for scan in scans_in(lab.file()) if scan.reason != EXIT][-2:]
    assert (follow_up.reason, at_failure.reason) == (PEAK, FAILURE)
    return follow_up, at_failure


@pytest.mark.parametrize("library", ["numpy", pytest.param("cupy", marks=pytest.mark.cupy)])
@pytest.mark.parametrize("keeper", OTHER_KEEPERS)
def test_it_finds_the_same_keepers_as_a_later_scan(lab, library, keeper):
    follow_up, at_failure = last_scans(lab, library, OTHER_KEEPERS[keeper])
    assert follow_up.of_kib(8 * KIB).path == "new"
    for kib in (2 * KIB, 8 * KIB):
        assert follow_up.of_kib(kib) == at_failure.of_kib(kib)


@pytest.mark.parametrize(("size", "count"), [(255, 0), (256, 1)])
def test_a_few_bytes_on_the_host_trigger_no_scan(lab, size, count):
    lab.memtrace("run", "--explain", lab.write(f"import numpy; numpy.empty({size}, 'u1')"))
    assert [scan.reason for scan in scans_in(lab.file())].count(PEAK) == count

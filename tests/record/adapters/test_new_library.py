"""A new library is one row in the table of spaces, and one adapter that may be pure Python."""

import shutil
from pathlib import Path

import pytest
from lab import MIB, by_line, columns

import memtrace
from memtrace._format.layout import Kind
from memtrace._format.spaces import SPACES

ROW = '    Space("ToyCuda", "Toy", "device", packages=("toy",), release="toy.empty_cache()"),\n'

LIBRARY = """
    import itertools
    addresses = itertools.count(1 << 30, 1 << 30)
    def malloc(size):
        if size > 1 << 30: raise MemoryError
        return next(addresses)
    def free(address): pass
    class Array:
        address = 0
        def __init__(self, size): self.address = malloc(size)
        def __del__(self): free(self.address)
"""

ADAPTER = """
    import sys
    from memtrace._format.layout import Kind
    from memtrace._format.spaces import find_space
    from memtrace._record._core import record

    MODULES, SPACE = ("toy",), find_space("ToyCuda")

    def is_wanted(settings): return SPACE in settings.spaces
    def finish(): pass
    def attach():
        toy = sys.modules["toy"]
        original_malloc, original_free = toy.malloc, toy.free
        def malloc(size):
            try:
                address = original_malloc(size)
            except MemoryError:
                record(Kind.FAILURE, SPACE, 0, size)
                raise
            record(Kind.RESERVE, SPACE, address, 2 * size)
            record(Kind.ALLOCATE, SPACE, address, size)
            return address
        def free(address):
            record(Kind.FREE, SPACE, address)
            record(Kind.RELEASE, SPACE, address)
            original_free(address)
        toy.malloc, toy.free = malloc, free
"""

JOB = """
    import memtrace, numpy, toy
    on_host = numpy.empty(1000, "u1")
    with memtrace.region("all") as whole:
        kept = toy.Array(2 << 20)
        toy.Array(5 << 20)
    try: toy.Array(1 << 40)
    except MemoryError: pass
    print(*memtrace.usage()["ToyCuda"], whole.peak("ToyCuda"), whole.peak("Gpu"))
"""


@pytest.fixture
def untouched_environment(lab):
    """Gives the lab a copy of memtrace, compiled code included, that knows the toy library."""
    package = lab.folder / "packages/memtrace"
    shutil.copytree(Path(memtrace.__file__).parent, package, ignore=shutil.ignore_patterns("*.pyc"))
    table = package / "_format/spaces.py"
    table.write_text(table.read_text().replace(")\n\nSPACES = ", f"{ROW})\n\nSPACES = "))
    lab.write(ADAPTER, "packages/memtrace/_record/adapters/toy.py")
    lab.write(LIBRARY, "site-packages/toy.py")
    before = lab.environment.copy()
    lab.environment["PYTHONPATH"] = f"{package.parent}:{lab.folder / 'site-packages'}"
    return before


@pytest.mark.parametrize("flags", [[], ["--explain"], ["--max-size=1"]], ids=" ".join)
def test_it_is_recorded_and_reported_like_any_other(lab, untouched_environment, flags):
    process = lab.trace(JOB, *flags)
    assert [int(word) / MIB for word in lab.result.stdout.split()] == [2, 7, 4, 7, 7]
    space = process["spaces"]["ToyCuda"]
    assert by_line(space["at_peak"]) == {4: 2 * MIB, 5: 5 * MIB}
    assert by_line(space["at_exit"]) == {4: 2 * MIB}
    assert (space["reserved_peak_bytes"], space["reserved_bytes"]) == (14 * MIB, 4 * MIB)
    (failure,) = process["failures"]
    assert (failure["space"], failure["bytes"], failure["line"]) == ("ToyCuda", 1 << 40, 6)
    assert columns(lab.file("*-ToyCuda.memspace_usage"))[2][-1] == "7.0"
    assert "ToyCuda" in lab.text()
    slots = lab.file().read_bytes()
    text = b"".join(slots[at + 1 : at + 23] for at in range(0, len(slots), 24))
    assert b"site-packages/toy.py" in text and b"adapters/toy.py" not in text


def test_a_memtrace_without_the_row_reads_the_other_spaces(lab, untouched_environment):
    lab.trace(JOB)
    lab.environment = untouched_environment
    assert {name: s["peak_bytes"] for name, s in lab.process()["spaces"].items()} == {"Host": 1000}


@pytest.mark.parametrize(("kind", "space"), [(Kind.ALLOCATE, len(SPACES)), (Kind.END, 0)])
def test_an_unknown_space_or_kind_is_refused(lab, kind, space):
    program = f"from memtrace._record._core import record; record({kind}, {space}, 4096, 1)"
    assert "ValueError" in lab.memtrace("run", lab.write(program), status=1).stderr

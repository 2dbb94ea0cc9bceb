"""The C files depend one way, as import-linter has it for the Python ones."""

import graphlib
import re
from collections import defaultdict

from lab import TESTS

NATIVE = TESTS.parent / "memtrace/_record/native"


def test_the_core_has_no_circle_and_knows_no_source():
    needs = defaultdict(set)
    for path in [*NATIVE.glob("core/*.[ch]"), *NATIVE.glob("cpython/*.[ch]")]:
        needs[path.stem] |= set(re.findall(r'#include "(?:.*/)?(.*)\.h"', path.read_text())) - {
            path.stem
        }
    assert "coarse" in needs["ledgers"]
    ordered = set(graphlib.TopologicalSorter(needs).static_order())
    assert ordered - needs.keys() == {"format", "masking", "module"}

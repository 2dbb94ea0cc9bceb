"""Seeded random heaps, with odd names and each kind of container, are scanned without a fault."""

import json

import pytest
from lab import KIB, SUPPORT
from looks import FAILURE, looks_in


@pytest.mark.parametrize("seed", range(12))
def test_a_random_heap(lab, seed):
    explain = ["--explain"] * (seed % 2)
    output = lab.memtrace("run", "--quiet", *explain, SUPPORT / "random_heap.py", seed).stdout
    expected = json.loads(output)
    assert lab.process()["warning_codes"] == []
    looks = looks_in(lab.file())
    (look,) = [look for look in looks if look.reason == FAILURE]
    causes = {block.bytes // KIB: block.cause for block in look.blocks if block.bytes >= KIB}
    assert sorted(causes) == expected["live"]
    assert sorted(kib for kib in causes if causes[kib] == "garbage") == expected["garbage"]
    assert "private" not in str([(b.path, b.also) for look in looks for b in look.blocks])

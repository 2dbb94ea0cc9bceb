"""Seeded random heaps, with odd names and each kind of container, are scanned without a fault."""

import json

import pytest
from lab import KIB, SUPPORT
from scans import FAILURE, scans_in


@pytest.mark.parametrize("seed", range(12))
def test_a_random_heap(lab, seed):
    explain = ["--explain"] * (seed % 2)
    output = lab.memtrace("run", "--quiet", *explain, SUPPORT / "random_heap.py", seed).stdout
    expected = json.loads(output)
    assert lab.process()["warning_codes"] == []
    scans = scans_in(lab.file())
    (scan,) = [scan for scan in scans if scan.reason == FAILURE]
    causes = {block.bytes // KIB: block.cause for block in scan.blocks if block.bytes >= KIB}
    assert sorted(causes) == expected["live"]
    assert sorted(kib for kib in causes if causes[kib] == "garbage") == expected["garbage"]
    assert "private" not in str([(b.path, b.also) for scan in scans for b in scan.blocks])

"""Scans a small program once, with NumPy and with CuPy. Blocks are identified by their KiB."""

import textwrap

import pytest
from scans import FAILURE, scans_in

PRELUDE = """
import {library} as xp

def new(kib):
    return xp.empty(kib << 10, "u1")

def scan():
    try:
        xp.empty(1 << 50, "u1")
    except MemoryError:
        pass
"""


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.cupy)])
def scan_of(request, lab):
    """Runs a program, and returns the scan that its call of scan() triggered."""

    def run(source):
        lab.memtrace(
            "run", lab.write(PRELUDE.format(library=request.param) + textwrap.dedent(source))
        )
        (scan,) = [scan for scan in scans_in(lab.file()) if scan.reason == FAILURE]
        return scan

    return run

"""One look at a small program, with NumPy and with CuPy. A block is known by its KiB."""

import textwrap

import pytest
from looks import FAILURE, looks_in

PRELUDE = """
import {library} as xp

def new(kib):
    return xp.empty(kib << 10, "u1")

def look():
    try:
        xp.empty(1 << 50, "u1")
    except MemoryError:
        pass
"""


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.cupy)])
def look_at(request, lab):
    """Runs a program, and gives the look that its call of look() brought about."""

    def run(source):
        lab.memtrace(
            "run", lab.write(PRELUDE.format(library=request.param) + textwrap.dedent(source))
        )
        (look,) = [look for look in looks_in(lab.file()) if look.reason == FAILURE]
        return look

    return run

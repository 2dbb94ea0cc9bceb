"""Blaming the line that helps: callers, installed packages, --own, --skip and --stacks."""

import sys

import pytest
from lab import MIB, by_line

HELPED = """
    import numpy as np
    def zeros(mib):
        return np.empty(mib << 20, "u1")
    def main():
        velocity = zeros(24)
        pressure = zeros(8)
        stages = [zeros(24) for _ in range(4)]
        snapshots = [zeros(16) for _ in range(12)]
"""
CALLERS = {8: 192 * MIB, 7: 96 * MIB, 5: 24 * MIB, 6: 8 * MIB}
INSTALLED = {"env": {"PYTHONPATH": "site-packages"}}


def holders(lab, *flags):
    return lab.process(".", *flags)["spaces"]["Host"]["at_peak"]


def test_a_helper_is_split_by_its_callers(lab):
    host = lab.trace(HELPED + "    main()")["spaces"]["Host"]
    (holder,) = host["at_peak"]
    assert (holder["line"], holder["count"], holder["bytes"]) == (3, 18, 320 * MIB)
    assert list(by_line(holder["callers"]).items()) == list(CALLERS.items())
    assert host["growing"] == host["temporary"] == []
    assert "192.0 MiB for job.py:8 snapshots = [" in lab.text()


@pytest.mark.parametrize("name", ["zeros", "helpers.py", "lib/helpers.py", "lib", "lib.helpers"])
def test_a_skipped_helper_gives_way_to_its_callers(lab, name):
    lab.write(HELPED, "lib/helpers.py")
    lab.trace("from lib.helpers import zeros\na = zeros(1)\nb = zeros(2)")
    assert by_line(holders(lab, "--skip", name)) == {2: MIB, 3: 2 * MIB}
    assert holders(lab)[0]["file"].endswith("helpers.py")


def test_the_text_goes_on_into_an_installed_package(lab):
    lab.write(HELPED, "site-packages/flow/solver.py")
    lab.trace("from flow.solver import main\nmain()", **INSTALLED)
    assert [(h["line"], h["callers"]) for h in holders(lab)] == [(2, [])]
    assert "the 320.0 MiB of job.py:2, within flow" in lab.text()
    assert "192.0 MiB for flow/solver.py:8" in lab.text()
    (holder,) = holders(lab, "--own", "flow")
    assert (holder["line"], by_line(holder["callers"])) == (3, CALLERS)
    assert by_line(holders(lab, "--own", "flow", "--skip", "zeros")) == CALLERS


def test_an_installed_program_is_split_by_its_callers(lab):
    lab.write(HELPED + "    main()", "site-packages/flow.py")
    lab.memtrace("run", "-m", "flow", **INSTALLED)
    assert by_line(holders(lab)[0]["callers"]) == CALLERS


def test_a_name_that_matches_nothing_is_pointed_out(lab):
    lab.trace(HELPED + "    main()")
    said = lab.memtrace("summary", ".", "--skip", "zeors", "--skip", "zeros").stderr
    assert said == "memtrace: --skip zeors matches no frame of the traces.\n"


def test_each_stack_has_its_own_bytes(lab):
    lab.trace(HELPED + "    main()")
    stacks = holders(lab, "--stacks")[0]["stacks"]
    assert {stack["stack"][1]["line"]: stack["bytes"] for stack in stacks} == CALLERS
    text = lab.text(".", "--stacks")
    assert (
        text.index("192.0 MiB through") < text.index("job.py:8 in") < text.index("96.0 MiB through")
    )


@pytest.mark.parametrize("options", ["-c", "-uc", "-u -B -X dev -W ignore -c", "-Xdev -Bc"])
def test_a_program_given_as_a_string(lab, options):
    program = "import numpy\n\nheld = numpy.ones(9)"
    lab.memtrace("run", "--", sys.executable, *options.split(), program)
    assert by_line(lab.process()["spaces"]["Host"]["at_exit"]) == {3: 72}


def test_a_larger_top_never_shows_less(lab):
    lines = (f"a{n} = np.empty({(1 << 22) if n < 2 else 8})" for n in range(8))
    lab.trace("import numpy as np\n" + "\n".join(lines))
    shown = [
        lab.memtrace("summary", ".", f"--top={top}").stdout.count("\n") for top in (1, 4, 5, 8)
    ]
    assert shown == sorted(shown)
    assert shown[0] < shown[-1]


@pytest.mark.cupy
@pytest.mark.parametrize("flags", [[], ["--top=9"], ["--stacks"]])
def test_a_space_of_a_few_bytes_gets_no_table(lab, flags):
    lab.trace("import cupy as cp, numpy as np\na, b = cp.empty(1 << 20), np.empty(3)")
    text = lab.text(".", *flags)
    assert ("Cuda: who holds" in text, "Host: who holds" in text) == (True, False)

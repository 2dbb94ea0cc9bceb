"""The command on narrow screens, without standard error, and without memory."""

import sys

import pytest
from lab import MEMTRACE
from rich.cells import cell_len

WIDE = """
    import memtrace, numpy as np
    with memtrace.region("\u8a08\u7b97\u3059\u308b"): first = np.empty(3 << 20, "u1")  # a comment that makes the line long
    with memtrace.region("plain"): second = np.empty(5 << 20, "u1")
"""


@pytest.mark.parametrize("columns", [60, 80, 200])
def test_tables_fit_the_terminal_and_line_up(lab, columns):
    lab.trace(WIDE)
    lines = lab.memtrace("summary", ".", env={"COLUMNS": str(columns)}).stdout.splitlines()
    assert max(map(cell_len, lines)) <= columns
    assert any("3.0 MiB" in line and "job.py:2" in line for line in lines)
    assert cell_len(lines[-1]) == cell_len(lines[-2])
    assert "\u8a08\u7b97\u3059\u308b" in lines[-1]


def test_a_closed_standard_error(lab):
    lab.trace(WIDE)
    assert "who holds" in lab.run("sh", "-c", f"'{MEMTRACE}' summary . 2>&-").stdout


@pytest.mark.no_sanitizer
def test_a_reader_that_runs_out_of_memory_says_so(lab):
    lab.trace("import numpy as np\nfor _ in range(40_000): np.empty(1)")
    program = """
        import resource, sys, psutil, memtrace._cli.main, memtrace._report.summary_json, memtrace._report.job_summary
        room = psutil.Process().memory_info().vms + (300 << 10)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        sys.exit(memtrace._cli.main.main())
    """
    said = lab.run(sys.executable, lab.write(program, "tight.py"), "summary", ".", status=2).stderr
    assert said.startswith("memtrace: ")
    assert "memory" in said
    assert said.count("\n") == 1

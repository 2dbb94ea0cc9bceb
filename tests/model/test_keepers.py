"""The groups that are made of the looks at the heap."""

import ast

import pytest
from lab import MIB, kept_facts


def test_blocks_freed_before_the_peak_have_no_keeper_there(lab):
    program = """
        import memtrace, numpy as np
        gone, stays = np.empty(4 << 20, "u1"), np.empty(2 << 20, "u1")
        memtrace.kept("Host")
        del gone
        late = np.empty(6 << 20, "u1")
    """
    host = lab.trace(program)["spaces"]["Host"]
    assert [(g["path"], g["bytes"]) for g in host["kept_at_peak"]] == [("stays", 2 * MIB)]
    assert host["kept_at_exit"] == []
    assert "No heap scan saw what keeps 75% of the peak." in lab.text()


def test_what_an_exit_handler_makes_after_pyplots_is_looked_at(lab):
    pytest.importorskip("matplotlib")
    source = """
        import atexit, numpy as np
        kept = [np.empty(64 << 20, "u1")]
        atexit.register(lambda: kept.append(np.empty(32 << 20, "u1")))
        import matplotlib.pyplot
    """
    kept = lab.trace(source)["spaces"]["Host"]["kept_at_exit"]
    assert kept_facts(kept[:2]) == [(2, 64, 1, "variable"), (3, 32, 1, "variable")]


def test_a_scalar_operand_is_not_counted_among_a_lines_arrays(lab):
    source = "import numpy as np\nx = np.ones(1 << 20)\n(x * np.float64(2)).sum()"
    kept = lab.trace(source, "--explain")["spaces"]["Host"]["kept_at_peak"]
    assert sorted(kept_facts(kept[:2])) == [(2, 8, 1, "variable"), (3, 8, 1, "temporary")]


def test_kept_answers_now_and_leaves_no_trace(lab):
    program = """
        import memtrace, numpy as np
        rows = [np.empty((n, 100), "f4")[0] for n in (50, 70)]
        print(memtrace.kept("host"), memtrace.kept("Gpu"), sep="\\n")
    """
    lab.trace(program)
    (group,), nothing = map(ast.literal_eval, lab.result.stdout.splitlines())
    assert group == {
        "file": str(lab.folder / "job.py"),
        "line": 2,
        "bytes": 48_000,
        "count": 2,
        "shape": None,
        "dtype": "float32",
        "path": "rows[*]",
        "cause": "view",
    }
    assert nothing == []
    assert lab.sizes("Host") == [20_000, 48_000]
    assert lab.python("job.py").stdout == "[]\n[]\n"

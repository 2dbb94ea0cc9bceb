"""What MEMTRACE_EXPLAIN costs on a GPU: for each launch, and for the solver sample as a whole."""

import overhead
import solver


def run(folder):
    cases = [overhead.Case("x + x", live_blocks=count) for count in (10, 100_000)]
    overhead.compare("CuPy", ["untraced", "memtrace, explain"], cases, folder)
    solver.run(folder, True, MEMTRACE_EXPLAIN="1")

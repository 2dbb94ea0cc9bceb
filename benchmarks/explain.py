"""What MEMTRACE_EXPLAIN costs on a GPU for each launch."""

import overhead


def run(folder):
    cases = [overhead.Case("x + x", live_blocks=count) for count in (10, 100_000)]
    overhead.compare("CuPy", ["untraced", "memtrace, explain"], cases, folder)

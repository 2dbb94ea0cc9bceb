"""Waiting for a library's import leaves no mark on it."""

import pytest
from lab import ON


@pytest.mark.parametrize(
    "module",
    [
        "import warnings; warnings.warn('old', DeprecationWarning, stacklevel=2)",
        "raise ImportError('no driver')",
        "import traceback; traceback.print_stack()",
        "def broken(:",
    ],
)
def test_warnings_and_tracebacks_are_as_untraced(lab, module):
    lab.write(module, "cupyx.py")
    job = lab.write("import cupyx")
    plain = lab.python(job, status=None).stderr
    assert "job.py" in plain
    assert lab.python(job, status=None, env=ON).stderr == plain


def test_recording_goes_on_after_a_failed_import(lab):
    lab.write("raise ImportError", "cupyx.py")
    lab.trace("""
        import numpy as np
        try:
            import cupyx
        except ImportError:
            a = np.empty(1000, "u1")
    """)
    assert lab.sizes("Host") == [1000]


@pytest.mark.cupy
def test_an_old_cupy_is_told_the_version_that_is_needed(lab):
    job = lab.write("""
        import cupy, memtrace
        cupy.__version__ = "13.4.1"
        del cupy.cuda.memory.SystemMemory
        with memtrace.trace():
            pass
    """)
    assert "it is version 13.4.1, and memtrace needs 13.5 or later" in lab.python(job).stderr

"""What setup.py says on a Python that memtrace cannot be built for."""

import pytest
from lab import TESTS


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sys.version_info = (3, 16, 0)", "memtrace supports Python 3.11 to 3.15, not 3.16."),
        (
            "sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1",
            "memtrace does not support free-threaded Python. Use a build with the GIL.",
        ),
    ],
)
def test_an_unsupported_python_gets_one_line(lab, change, message):
    program = f"import runpy, sys, sysconfig; {change}; runpy.run_path(sys.argv[1])"
    result = lab.python("-c", program, TESTS.parent / "setup.py", status=1)
    assert (result.stdout, result.stderr) == ("", message + "\n")

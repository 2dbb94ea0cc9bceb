import functools
import importlib.util
import os
import signal
import subprocess
import sys

import pytest
from advice import install_launches
from hypothesis import HealthCheck, settings
from lab import SUPPORT, Lab, compile_library

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")
    parser.addoption("--nvidia-headers", help="the folder that `make test-headers` fills")


@functools.cache
def why_no_gpu():
    probe = "import cupy; assert cupy.cuda.runtime.getDeviceCount()"
    result = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True)
    return result.returncode and result.stderr.strip().splitlines()[-1]


def pytest_sessionstart(session):
    # A shell starts background jobs with SIGINT ignored, which the tests' programs would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if session.config.getoption("require_gpu") and why_no_gpu():
        raise pytest.UsageError(f"there is no usable GPU: {why_no_gpu()}")


@pytest.fixture(scope="session")
def hostcuda_shim(tmp_path_factory):
    target = tmp_path_factory.mktemp("hostcuda") / "shim.so"
    return compile_library(SUPPORT / "hostcuda/shim.c", target, "-Wl,-soname,libcuda.so.1")


@pytest.fixture
def lab(request, tmp_path):
    lab = Lab(tmp_path)
    marks = {mark.name for mark in request.node.iter_markers()}
    if marks & {"cupy", "hostcuda", "gpu"} and not importlib.util.find_spec("cupy"):
        pytest.skip("needs CuPy")
    if "gpu" in marks and why_no_gpu():
        pytest.skip("needs a real GPU, and CUDA finds none")
    if "hostcuda" in marks or ("cupy" in marks and why_no_gpu()):
        path = filter(None, [str(SUPPORT / "hostcuda"), os.environ.get("PYTHONPATH")])
        lab.environment["PYTHONPATH"] = os.pathsep.join(path)
        lab.environment["HOSTCUDA_SHIM"] = str(request.getfixturevalue("hostcuda_shim"))
        lab.environment.pop("CUDA_VISIBLE_DEVICES", None)
    return lab


@pytest.fixture
def launches(lab, tmp_path_factory):
    """For `hostcuda` tests whose programs import launches.py, the stand-in for kernels."""
    install_launches(lab, tmp_path_factory.getbasetemp() / "launches")

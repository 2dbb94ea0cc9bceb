"""Attaching to CuPy: late, in vain, or only to be displaced."""

import pytest

pytestmark = pytest.mark.cupy


def test_attaching_late_disturbs_no_thread_and_reaches_subclasses(lab):
    lab.write("""
        import concurrent.futures, sys, cupy as cp, memtrace
        class Own(cp.cuda.ManagedMemory):
            pass
        def build_tuples():
            while not done:
                tuple(number for number in range(1000))
        done = False
        sys.setswitchinterval(1e-4)
        with concurrent.futures.ThreadPoolExecutor() as threads:
            building = [threads.submit(build_tuples) for _ in range(3)]
            with memtrace.trace():
                Own(300)
                done = True
        [thread.result() for thread in building]
    """)
    lab.python("job.py")
    assert lab.sizes("CudaUVM") == [300, 0]


def test_displacement_by_compiled_code_is_reported(lab):
    process = lab.trace("""
        import ctypes, cupy as cp
        cp.empty(10)
        capsule = ctypes.py_object(cp.cuda.memory.__pyx_capi__["set_allocator"])
        api = ctypes.pythonapi
        api.PyCapsule_GetName.restype, api.PyCapsule_GetPointer.restype = ctypes.c_char_p, ctypes.c_void_p
        address = api.PyCapsule_GetPointer(capsule, api.PyCapsule_GetName(capsule))
        class Optional(ctypes.Structure):
            _fields_ = [("count", ctypes.c_int), ("allocator", ctypes.py_object)]
        set_allocator = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_int, ctypes.c_void_p)(address)
        set_allocator(0, ctypes.byref(Optional(1, print)))
    """)
    assert "displaced memtrace from CuPy" in process["warnings"][0]


def test_a_cupy_that_cannot_be_traced_warns_once(lab):
    lab.write("""
        import cupy as cp, memtrace, numpy as np
        cp.cuda.memory.get_allocator = lambda: None
        for _ in range(2):
            with memtrace.trace(quiet=True) as block:
                cp.empty(10), np.empty(10)
        print(memtrace.read(block.path).spaces, memtrace.read(block.path).warnings[0])
    """)
    result = lab.python("job.py")
    assert result.stdout.startswith("['Host'] This CuPy cannot be traced")
    assert len(result.stderr.splitlines()) == 1

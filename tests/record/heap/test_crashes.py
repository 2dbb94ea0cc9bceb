"""A heap scan should not crash. If it does, only the scan is lost."""

import signal

import pytest
from lab import KIB, MIB, ON, SUPPORT, compile_library
from scans import EXIT, FAILURE, scans_in

LONG = "precomputed_pairwise_distance_matrix"
PLANTED = """
    import faulthandler, gc, signal, sys, threading
    import numpy as np
    import planted

    def fail():
        try:
            np.empty(1 << 50, "u1")
        except MemoryError:
            pass

    gc.disable()
    held = np.empty(64 << 20, "u1")
    sys.out = open("result.txt", "w")
    sys.out.write("results")
"""


@pytest.fixture(scope="session")
def planted_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    compile_library(SUPPORT / "planted.c", folder / "planted.so")
    return folder


@pytest.fixture
def planted(lab, planted_folder):
    """Runs a program that has the planted object in its heap, and an unflushed file."""
    (lab.folder / "planted.so").symlink_to(planted_folder / "planted.so")
    return lambda source, **options: lab.python(lab.write(PLANTED + source), env=ON, **options)


def result(lab):
    return (lab.folder / "result.txt").read_text()


def test_long_attributes_and_thread_locals_are_named(lab):
    source = f"""
        import functools, sys, threading, types
        import numpy as np

        def new(mib):
            return np.empty(mib << 20, "u1")

        class Model:
            class_{LONG} = new(20)

            @functools.cached_property
            def cached_{LONG}(self):
                return new(21)

        state, model, plain, scratch = types.SimpleNamespace({LONG}=new(22)), Model(), Model(), threading.local()
        model.cached_{LONG}
        plain.{LONG} = new(23)
        vars(plain)
        for name in "abcd":
            setattr(scratch, name, new(1))
        try:
            new(1 << 30)
        except MemoryError:
            pass
        sys.out = open("result.txt", "w")
        sys.out.write("results")
    """
    lab.python(lab.write(source), env=ON)
    assert (result(lab), lab.process()["warning_codes"]) == ("results", [])
    scans = scans_in(lab.file())
    assert [scan.reason for scan in scans] == [FAILURE, EXIT]
    for scan in scans:
        assert {block.path: block.bytes // MIB for block in scan.blocks} == {
            f"Model.class_{LONG}": 20,
            f"model.cached_{LONG}": 21,
            f"state.{LONG}": 22,
            f"plain.{LONG}": 23,
            **{f"scratch.{name}": 1 for name in "abcd"},
        }


@pytest.mark.parametrize("way", ["segfault", "bad pointer", "bus error", "abort", "stack overflow"])
def test_a_crash_costs_the_scan_and_one_warning(lab, planted, way):
    output = planted(f"""
    def work():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGSEGV, signal.SIGBUS])
        before = planted.signal_state()
        fail()
        print(planted.signal_state() == before)

    faulthandler.enable()
    planted.arm({way!r}, 2)
    work()
    threading.stack_size(1 << 20)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    """)
    process = lab.process()
    assert (output.stdout, result(lab)) == ("True\nTrue\n", "results")
    assert (process["warning_codes"], len(process["failures"])) == (["heap_scan_failed"], 2)
    assert output.stderr.count(process["warnings"][0]) == 1 and "Fatal" not in output.stderr
    (scan,) = scans_in(lab.file())
    assert (scan.reason, scan.of_kib(64 * KIB).path) == (EXIT, "held")


def test_a_crash_in_the_scan_at_exit_spares_the_files(lab, planted):
    planted("    planted.arm('segfault', 1)")
    process = lab.process()
    assert (result(lab), process["complete"]) == ("results", True)
    assert process["warning_codes"] == ["heap_scan_failed"]
    assert process["spaces"]["Host"]["peak_bytes"] == 64 * MIB
    assert " 64.0 64.0 " in lab.file("*-Host.memspace_usage").read_text()


@pytest.mark.parametrize("way", ["other thread", "sent signal"])
@pytest.mark.parametrize("reported", [False, True])
def test_the_programs_own_crash_during_a_scan_still_ends_it(planted, way, reported):
    source = f"    {reported} and faulthandler.enable()\n    planted.arm({way!r}, 1)\n    fail()"
    assert ("Fatal Python error" in planted(source, status=-signal.SIGSEGV).stderr) == reported


def test_another_threads_fault_during_a_scan_goes_to_the_programs_handler(lab, planted):
    planted("    planted.handle_faults()\n    planted.arm('other thread', 1)\n    fail()")
    assert (result(lab), lab.process()["warning_codes"]) == ("results", [])
    assert [scan.reason for scan in scans_in(lab.file())] == [FAILURE, EXIT]


def test_a_pybind11_object_is_not_traversed_while_it_is_constructed(lab):
    pybind11 = pytest.importorskip("pybind11")
    flags = [f"-I{pybind11.get_include()}", "-fvisibility=hidden", "-Wl,--no-as-needed", "-lstdc++"]
    compile_library(SUPPORT / "bound.cpp", lab.folder / "bound.so", *flags)
    source = """
        import gc, threading
        import numpy as np
        import bound

        class Derived(bound.Holder):
            def __init__(self):
                self.early = np.empty(2 << 20, "u1")
                super().__init__(lambda: np.empty(4 << 20, "u1"))

        def in_other_thread():
            thread = threading.Thread(target=np.empty, args=[64 << 20, "u1"])
            thread.start()
            thread.join()

        gc.disable()
        holder = bound.Holder(lambda: np.empty(1 << 20, "u1"))
        derived = Derived()
        waiting = bound.Holder(in_other_thread)
        print(bound.asked_too_soon())
    """
    process = lab.trace(source, "--explain")
    assert (lab.result.stdout, process["warning_codes"]) == ("0\n", [])
    scans = scans_in(lab.file())
    assert (scans[-1].of_kib(KIB).path, scans[-1].of_kib(4 * KIB).path) == ("holder", "derived")
    first = next(scan for scan in scans if any(block.bytes == 4 * MIB for block in scan.blocks))
    assert first.of_kib(2 * KIB).path == "self.early"

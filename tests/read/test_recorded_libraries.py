"""Traces of the programs beside them in tests/data, recorded on an H200 with PyTorch 2.11."""

from lab import MIB, TESTS, by_line

DATA = TESTS / "data"


def levels(process, space):
    keys = ("peak_bytes", "live_bytes", "reserved_bytes")
    return [process["spaces"][space][key] for key in keys]


def test_a_training_loop_beside_cupy(lab):
    process = lab.process(DATA / "mixed.memtrace")
    assert levels(process, "TorchCuda") == [1527800832, 1192255488, 1696595968]  # as it printed
    assert levels(process, "Cuda") == [640 * MIB, 576 * MIB, 640 * MIB]
    space = process["spaces"]["TorchCuda"]
    assert by_line(space["growing"]) == {15: 1024 * MIB}
    assert {holder["file"] for holder in space["at_peak"]} == {"/tmp/demo/mixed.py"}


def test_a_failure_among_four_libraries(lab):
    process = lab.process(DATA / "four_libraries.memtrace")
    assert levels(process, "NumbaCuda") == [64 * MIB, 32 * MIB, 288 * MIB]
    assert by_line(process["spaces"]["NumbaCuda"]["at_exit"]) == {14: 32 * MIB}
    (failure,) = process["failures"]
    assert (failure["space"], failure["line"], failure["bytes"]) == ("TorchCuda", 19, 100 * MIB)
    assert (failure["cause"], failure["limit_bytes"]) == ("pool_limit", 300 * MIB)
    assert process["died_of_memory"]
    assert process["gpu_peak_bytes"] == (512 + 128 + 32) * MIB
    parts = process["driver"][0]["last"]["parts"]
    of_others = [parts[name] // MIB for name in ("numba_cache", "jax_live", "jax_cache", "other")]
    assert of_others == [256, 1, 2863, 0]


def test_the_timelines_of_both_are_exported(lab):
    lab.memtrace("export", DATA / "four_libraries.memtrace", "--to", "memspace_usage", "-o", ".")
    for space, peak in (("TorchCuda", "256.0"), ("NumbaCuda", "64.0")):
        assert lab.file(f"*-{space}.memspace_usage").read_text().split()[-2] == peak

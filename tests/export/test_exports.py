"""The exports."""

import csv
import re
import shutil

import pytest
from awkward import AWKWARD_FILE, PROGRAM, SCRIPT_TAG, texts_of_svg
from lab import MIB, columns
from traces import TraceWriter

import memtrace


def write_copies(lab):
    with TraceWriter(lab.folder) as trace:
        trace.add("allocate", size=MIB, line=1)
        trace.copy("DtoH", "Host", MIB, line=2, nanoseconds=5000)
        trace.copy("HtoD", "CudaHostPinned", MIB, line=3, nanoseconds=100)
        trace.copy("PtoP", "Cuda", MIB, line=4, target=1)


def test_mem_events_at_exit(lab):
    lab.trace(PROGRAM, "--events")
    text = lab.file("*.mem_events").read_text()
    assert re.sub(r"(?m)^\d+\.\d{6}( [ 0-9a-fx]{16}(?= ))?", "T", text) == (
        "# Memory Events\n"
        "# Time     Ptr                  Size        MemSpace      Op         Name\n"
        f"T PushRegion {SCRIPT_TAG} {{\n"
        "T        2097152             Host Allocate   job.py:3\n"
        f"T        1048576             Host Allocate   {AWKWARD_FILE}:1\n"
        "T       -2097152             Host DeAllocate job.py:3\n"
        "T } PopRegion \n"
    )
    assert memtrace.read(lab.file("*.mem_events")).timeline("Host").size.tolist() == lab.sizes(
        "Host"
    )


def test_csv_keeps_text_as_text(lab):
    lab.trace(PROGRAM)
    lab.memtrace("export", ".", "--to", "csv", "-o", "rows.csv")
    rows = list(csv.DictReader((lab.folder / "rows.csv").read_text().splitlines()))
    assert [(int(row["change"]) // MIB, int(row["size"]) // MIB, row["line"]) for row in rows] == [
        (2, 2, "3"),
        (1, 3, "1"),
        (-2, 1, "3"),
    ]
    assert rows[1]["file"] == "'" + AWKWARD_FILE
    piped = lab.memtrace("export", ".", "--to", "csv", "-o", "/dev/stdout").stdout
    assert piped == (lab.folder / "rows.csv").read_text()


def test_export_of_several_processes_needs_a_folder(lab):
    for pid in (1, 2):
        with TraceWriter(lab.folder, pid=pid) as trace:
            trace.add("allocate", size=1)
    assert (
        "must be a folder"
        in lab.memtrace("export", ".", "--to", "csv", "-o", "x.csv", status=2).stderr
    )
    lab.memtrace("export", ".", "--to", "csv", "-o", "out/")
    assert [path.name for path in lab.files("out/*")] == ["node-1.csv", "node-2.csv"]
    assert (
        "cannot write"
        in lab.memtrace("export", ".", "--to", "csv", "-o", "/proc/x/", status=2).stderr
    )


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_dot_renders(lab):
    write_copies(lab)
    lab.memtrace("export", ".", "--to", "dot")
    rendered = lab.run("dot", "-Tsvg", lab.file("*.dot"))
    assert rendered.stderr == ""
    assert {
        *("Cuda (GPU 0)", "Cuda (GPU 1)", "Host (pageable)", "CudaHostPinned"),
        *("job.py:2", "job.py:3", "job.py:4", 'step("<b>2</b>", "\\N &amp;")', "209.7 GB/s"),
    } <= set(texts_of_svg(rendered.stdout))


def perfetto_events(lab):
    protos = pytest.importorskip("perfetto.protos.perfetto.trace.perfetto_trace_pb2")
    lab.memtrace("export", ".", "--to", "perfetto")
    packets = protos.Trace.FromString(lab.file("*.pftrace").read_bytes()).packet
    names = {p.track_descriptor.uuid: p.track_descriptor.name for p in packets}
    tracks = {}
    for packet in packets:
        if packet.HasField("track_event"):
            event = packet.track_event
            tracks.setdefault(names[event.track_uuid], []).append((packet.timestamp, event))
    return tracks


def test_perfetto_counters_and_regions(lab):
    lab.trace(PROGRAM)
    tracks = perfetto_events(lab)
    assert [event.counter_value for _, event in tracks["Host"]] == lab.sizes("Host")
    (start, begin), (stop, end) = tracks["Regions"]
    assert (begin.name, begin.type, end.type) == (
        SCRIPT_TAG,
        begin.TYPE_SLICE_BEGIN,
        end.TYPE_SLICE_END,
    )
    assert start < tracks["Host"][0][0] < tracks["Host"][-1][0] < stop


def test_perfetto_copies(lab):
    write_copies(lab)
    (start, first), (stop, _), (_, second), _ = perfetto_events(lab)["Copies on GPU 0"]
    assert (first.name, second.name, stop - start) == ("DtoH job.py:2", "HtoD job.py:3", 5000)


@pytest.mark.parametrize(
    ("package", "command"),
    [
        ("matplotlib", ["plot"]),
        ("perfetto", ["export", "--to", "perfetto"]),
    ],
)
def test_a_missing_extra_names_the_install_command(lab, package, command):
    program = f"import sys, memtrace._cli.main; sys.modules[{package!r}] = None; sys.exit(memtrace._cli.main.main())"
    assert f"pip install {package}" in lab.python("-c", program, *command, ".", status=2).stderr


def test_a_cut_trace_does_not_replace_its_timeline(lab):
    lab.trace("import numpy as np\nfor _ in range(500): np.empty(5, 'u1')")
    lab.file().write_bytes(lab.file().read_bytes()[:12_000])
    assert "may hold more" in lab.memtrace("export", ".", "--to", "memspace_usage", status=2).stderr
    assert len(columns(lab.file("*.memspace_usage"))[0]) == 1000


def test_regions_that_overlap_keep_their_names_in_mem_events(lab):
    program = """
        import memtrace, numpy as np
        first, second = memtrace.region("first"), memtrace.region("second")
        first.__enter__(), second.__enter__()
        np.empty(10, "u1")
        first.__exit__(None, None, None)
        np.empty(50, "u1")
        second.__exit__(None, None, None)
    """
    for process in (lab.trace(program, "--events"), lab.process(lab.file("*.mem_events"))):
        peaks = {r["name"]: r["spaces"]["Host"]["peak_bytes"] for r in process["regions"]}
        assert peaks == {"first": 10, "second": 50}

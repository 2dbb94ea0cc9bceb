"""The exports, the plot and the report."""

import csv
import os
import re
import shutil
import xml.etree.ElementTree as xml

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lab import MIB, columns
from traces import TraceWriter

import memtrace
from memtrace._analysis.curves import rows_to_keep

SCRIPT_TAG = "</script><script>window.hacked=1</script><img src=x onerror=window.hacked=1> $x_1$"
AWKWARD_FILE = "=1+<img src=x onerror=window.hacked=1>.py"
PROGRAM = f"""
    import memtrace, numpy as np
    with memtrace.region({SCRIPT_TAG!r}):
        first = np.empty(2 << 20, "u1")
        exec(compile("second = np.empty(1 << 20, 'u1')", {AWKWARD_FILE!r}, "exec"))
        del first
    try:
        np.empty(1 << 60, "u1")
    except MemoryError:
        pass
"""
SPIKE = """
    import numpy as np
    for step in range(30_000):
        np.empty(50 << 20 if step == 12_345 else 1000 + step, "u1")
"""


def write_copies(lab):
    with TraceWriter(lab.folder) as trace:
        trace.add("allocate", size=MIB, line=1)
        trace.copy("DtoH", "Host", MIB, line=2, nanoseconds=5000)
        trace.copy("HtoD", "CudaHostPinned", MIB, line=3, nanoseconds=100)
        trace.copy("PtoP", "Cuda", MIB, line=4, target=1)


def texts_of_svg(text):
    return [
        element.text for element in xml.fromstring(text).iter("{http://www.w3.org/2000/svg}text")
    ]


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


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 99)), min_size=1), st.integers(1, 50))
def test_thinning_keeps_every_stretchs_extremes(rows, stretch):
    time, size = np.cumsum([gap for gap, _ in rows]), np.array([size for _, size in rows])
    kept = rows_to_keep(time, size, stretch)
    for number in set(time // stretch):
        before, after = size[time // stretch == number], size[kept][time[kept] // stretch == number]
        assert (after.max(), after.min(), after[-1]) == (before.max(), before.min(), before[-1])
        assert len(after) <= 3


@pytest.mark.parametrize(
    ("kind", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_plot(lab, kind, magic):
    pytest.importorskip("matplotlib")
    lab.trace(PROGRAM)
    lab.write("svg.fonttype: none", "matplotlibrc")
    lab.memtrace("plot", ".", "-o", f"usage.{kind}")
    picture = (lab.folder / f"usage.{kind}").read_bytes()
    assert picture.startswith(magic)
    if kind == "svg":
        texts = texts_of_svg(picture)
        assert {"live", "high water", "failed allocation", "process max RSS", "Regions"} <= set(
            texts
        )
        assert "Host: peak 3.0 MiB, top holder job.py:3" in texts
        assert ".png, .svg or .pdf" in lab.memtrace("plot", ".", "-o", "x.gif", status=2).stderr


@pytest.mark.parametrize(
    ("package", "command"),
    [
        ("matplotlib", ["plot"]),
        ("plotly", ["report"]),
        ("perfetto", ["export", "--to", "perfetto"]),
    ],
)
def test_a_missing_extra_names_the_install_command(lab, package, command):
    program = f"import sys, memtrace._cli.main; sys.modules[{package!r}] = None; sys.exit(memtrace._cli.main.main())"
    assert f"pip install {package}" in lab.python("-c", program, *command, ".", status=2).stderr


@pytest.fixture
def open_report(lab):
    pytest.importorskip("plotly")
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, env=environment)
        page, requests, errors = browser.new_page(viewport={"width": 1200, "height": 1600}), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))

        def opened():
            lab.memtrace("report", ".")
            page.goto((lab.folder / "report.html").as_uri())
            page.wait_for_selector("body[data-ready]")
            return page

        yield opened
        browser.close()
    assert requests == [(lab.folder / "report.html").as_uri()]
    assert errors == []


def test_the_report_keeps_names_as_text(lab, open_report):
    lab.trace(PROGRAM)
    page = open_report()
    assert page.evaluate("window.hacked") is None
    text = page.inner_text("body")
    assert SCRIPT_TAG[:60] in text
    assert 'first = np.empty(2 << 20, "u1")' in text
    assert (
        text.index("Out of memory")
        < text.index("Host over time")
        < text.index("who holds the peak")
    )
    assert f"{AWKWARD_FILE}:1" in page.locator(".legendtext").all_text_contents()
    assert any(AWKWARD_FILE in label for label in page.locator(".slicetext").all_text_contents())


def test_the_report_zooms_and_keeps_a_narrow_peak(lab, open_report):
    lab.trace(SPIKE)
    page = open_report()
    chart = "document.querySelector('.chart')"
    assert page.evaluate(f"Math.max(...{chart}.data[0].y)") == 50
    assert page.evaluate(f"Math.max(...{chart}.data.find(d => d.line.width).y)") == 50
    assert page.evaluate(f"{chart}.data[0].y.length") < 4000
    start, stop = page.evaluate(f"{chart}.layout.xaxis.range")
    box = page.locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 52, steps=5)
    page.mouse.up()
    low, high = page.evaluate(f"{chart}.layout.xaxis.range")
    assert (high - low) / (stop - start) == pytest.approx(0.2, abs=0.02)


def test_the_report_of_a_job(lab, open_report):
    for rank in range(3):
        with TraceWriter(lab.folder, pid=rank + 1, rank=rank, job="j") as trace:
            trace.add("allocate", size=(1 + rank) * MIB, line=1)
    page = open_report()
    assert page.locator(".legendtext").all_text_contents()[:3] == ["rank 0", "rank 1", "rank 2"]
    assert "who holds the 3.0 MiB of rank 2" in page.inner_text("body")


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

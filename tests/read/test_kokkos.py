"""Kokkos' text files, clean and as people pass them on."""

import itertools
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import MIB, columns

import memtrace
from memtrace._report.summary_json import summary_json

USAGE_NAME = "gpu-node-07-4242-HIP.memspace_usage"
USAGE = """\
# Space HIP
# Time(s)  Size(MB)   HighWater(MB)   HighWater-Process(MB)
0.000012 1.5 1.5 90.0
0.300000 1025.5 1025.5 90.5
2.250000 1024.0 1025.5 120.5
"""
EVENTS_NAME = "gpu-node-07-4242.mem_events"
EVENTS = """\
# Memory Events
# Time     Ptr                  Size        MemSpace      Op         Name
0.000010 PushRegion time step {
0.000012   0x7f0000001000        1572864              HIP Allocate   halo cells
0.300000   0x7f0100000000     1073741824              HIP Allocate   mesh, "fine"
2.250000   0x7f0000001000       -1572864              HIP DeAllocate halo cells
2.260000 } PopRegion \n\
"""
SIZES = [1572864, 1075314688, 1073741824]

FORMS = {
    "clean": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode(),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "title": lambda text: ("R\u00e9sultats of 3 May\n2026 05 03\n\n" + text).encode("cp1252"),
    "title in Shift JIS": lambda text: ("メモリー\n" + text).encode("shift_jis"),
    "title about events": lambda text: ("# Memory events of run 3\n" + text).encode(),
    "title about space": lambda text: ("# Space usage\n" + text).encode(),
    "title about time": lambda text: ("Time (s) versus memory\n" + text).encode(),
    "transfers": lambda text: (
        text + "--- Data transferred between Kokkos Memory Spaces (MB) ---\nHIP Host 12.5\n"
    ).encode(),
    "decimal commas": lambda text: text.replace(".", ",").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "stream times": lambda text: (
        text.replace("0.000012", "1.2e-05").replace("0.300000", "0.3").encode()
    ),
    "unsigned frees": lambda text: text.replace("-1572864", str(2**64 - 1572864)).encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "a cell for each line": lambda text: "".join(
        '"{}"\n'.format(row.replace('"', '""')) for row in text.splitlines()
    ).encode(),
    "empty last cells": lambda text: text.replace("\n", ",\n").encode(),
    "markdown": lambda text: f"```text\n{text}```\n".encode(),
    "tabs": lambda text: "\n".join(
        "\t".join(row.split(None, 5)) for row in text.split("\n")
    ).encode(),
}


def read(lab, name, content):
    (lab.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return memtrace.read(lab.folder / name)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "text"), [(USAGE_NAME, USAGE), (EVENTS_NAME, EVENTS)], ids=["usage", "events"]
)
def test_each_form_gives_the_clean_result(lab, form, name, text):
    trace = read(lab, name, FORMS[form](text))
    assert (trace.host, trace.pid, trace.spaces, trace.warnings) == (
        "gpu-node-07",
        4242,
        ["HIP"],
        [],
    )
    assert trace.timeline("HIP").size.tolist() == SIZES
    assert trace.timeline("HIP").time.tolist() == [0.000012, 0.3, 2.25]
    assert read(lab, "renamed.txt", FORMS[form](text)).timeline("HIP").size.tolist() == SIZES


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "text"), [(USAGE_NAME, USAGE), (EVENTS_NAME, EVENTS)], ids=["usage", "events"]
)
def test_each_form_gives_the_clean_result_in_bulk(lab, form, name, text):
    """The first lines of a file are parsed one by one, so these rows come after many others."""
    *header, rows = text.split("\n", 2)
    filler = "0.000000 0.0 0.0 90.0" if name == USAGE_NAME else "0.000000 (nil) 0 HIP Allocate A"
    trace = read(lab, name, FORMS[form]("\n".join([*header, *[filler] * 50, rows])))
    assert trace.warnings == []
    assert trace.timeline("HIP").size.tolist()[50:] == SIZES
    assert trace.timeline("HIP").time.tolist()[50:] == [0.000012, 0.3, 2.25]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2.0 -1.0 1.0 9.0", "'-1.0' is not a number"),
        ("2.0 nan 1.0 9.0", "'nan' is not a number"),
        ("2.0 1.0 1.0 5e9", "'5e9' is too large"),
        ("2.0 0e12345 1.0 9.0", "'0e12345' is too large"),
        ("2.0 1,0 1.0 9.0", "'1,0' mixes"),
        ("2.0 1.0 1.0 9.0 9.0", "expected four numbers"),
        ("0.5 1.0 1.0 9.0\nwords", "time runs backwards"),
        ("0.5 0x1 1 HIP Allocate A\nwords", "time runs backwards"),
        ("2.0 0x1 -1 HIP Allocate A", "-1 is not the size"),
        ("2.0 0x1 -18446744073709551615 HIP DeAllocate A", "-18446744073709551615 is not the size"),
        ("2.0 0x1 -2 HIP DeAllocate A\n1.0 } PopRegion", "frees 2 bytes of a block of 1"),
    ],
)
def test_the_first_fault_among_many_rows_is_named(lab, row, message):
    is_event = "0x" in row
    filler = "1.0 0x1 1 HIP Allocate A\n" if is_event else "1.0 1.0 1.0 9.0\n"
    with pytest.raises(memtrace.MemtraceError, match=f"line 40001: {message}"):
        read(lab, EVENTS_NAME if is_event else USAGE_NAME, filler * 40_000 + row + "\n")


@pytest.mark.parametrize(
    ("label", "encoding"),
    [
        *itertools.product(["Δx", "u→v", "温度場", "😀"], ["utf-8", "utf-8-sig", "utf-16"]),
        *itertools.product(["Größe in µm", "ÄÖÜ±§¶", "5 €", "café"], ["utf-8", "cp1252"]),
    ],
)
def test_labels_keep_their_letters_wherever_the_sample_of_a_file_ends(lab, label, encoding):
    for shift, (blocks, name) in itertools.product(range(4), [(1, label), (999, label * 40)]):
        rows = "".join(f"0.1 {block:#x} 1 HIP Allocate {name}\n" for block in range(blocks))
        (lab.folder / EVENTS_NAME).write_bytes((" " * shift + rows).encode(encoding))
        (process,) = summary_json([lab.folder], stacks=False)["processes"]
        assert [holder["file"] for holder in process["spaces"]["HIP"]["at_peak"]] == [name]


@pytest.mark.parametrize(
    "text",
    [
        USAGE.split("\n", 2)[2],
        USAGE.replace("HighWater-Process(MB)", "High Water Process (MB)"),
        USAGE.replace(".", ",").replace(" 1", ";1").replace(" 9", ";9"),
        USAGE.replace(" 1", ",1").replace(" 9", ",9"),
    ],
)
def test_other_forms_of_a_timeline(lab, text):
    timeline = read(lab, USAGE_NAME, text).timeline("HIP")
    assert timeline.size.tolist() == SIZES
    assert (timeline.process_high_water / MIB).tolist() == [90, 90.5, 120.5]


@pytest.mark.parametrize(
    ("name", "text"), [(USAGE_NAME, USAGE), (EVENTS_NAME, EVENTS)], ids=["usage", "events"]
)
def test_a_cut_anywhere_in_a_row_is_never_misread(lab, name, text):
    row = text.index("2.250000")
    for end in range(row + 1, text.index("\n", row)):
        trace = read(lab, name, text[:end])
        assert trace.timeline("HIP").size.tolist() == (SIZES if trace.complete else SIZES[:2])
        assert trace.complete or "is cut off" in trace.warnings[0]
        assert not trace.complete or "DeAllocate" in text[row:end]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (USAGE_NAME, USAGE.replace("90.5", "n/a"), "line 4: 'n/a' is not a number"),
        (USAGE_NAME, USAGE.replace(" 1025.5 1025.5", " 1,025 1,025"), "line 4: '1,025' mixes"),
        (USAGE_NAME, USAGE.replace(" 90.5", ""), "line 4: expected four numbers"),
        (USAGE_NAME, USAGE.replace("0.3000", "3.0000"), "line 5: time runs backwards"),
        (USAGE_NAME, USAGE.replace("0.300000 1025.5 1025.5 90.5\n", ""), "line 4: HighWater"),
        (USAGE_NAME, USAGE.replace("Size(MB)", "Size(GB)"), "line 2: these are not the four"),
        (USAGE_NAME, USAGE.replace("(MB)", " GB"), "line 2: these are not the four"),
        (USAGE_NAME, USAGE.replace("Time(s)  Size(MB)", "Size(MB) Time(s)"), "line 2: these are"),
        (USAGE_NAME, USAGE.replace("0.000012", "#DIV/0!"), "line 3: '#DIV/0!' is not a number"),
        (USAGE_NAME, USAGE.replace("0.000012", "0.351"), "line 4: time runs backwards"),
        (USAGE_NAME, USAGE.replace("2.250000", "0.2"), "line 5: time runs backwards"),
        (USAGE_NAME, USAGE + USAGE, "line 6: a second timeline"),
        ("renamed.txt", USAGE.split("\n", 1)[1], "no '# Space NAME' line"),
        (EVENTS_NAME, EVENTS.replace("-1572864", "-99"), "line 6: frees 99 bytes of a block"),
        (EVENTS_NAME, EVENTS.replace("1073741824", "1.07E+09"), "line 5: expected an event"),
        (
            EVENTS_NAME,
            EVENTS.replace("HIP", "Cuda").replace("-1572864", "-1572992"),
            "frees 1572992",
        ),
        (EVENTS_NAME, EVENTS + "3 } PopRegion\n", "line 8: PopRegion without a PushRegion"),
        (
            EVENTS_NAME,
            EVENTS.replace("1073741824", "9" * 20),
            "line 5: 99999999999999999999 is not the size",
        ),
        (EVENTS_NAME, EVENTS.replace("mesh", "me\0sh"), "line 5: this is not text"),
        pytest.param(
            EVENTS_NAME,
            EVENTS.replace("mesh", "m" * 70000),
            "line 5: this is not text",
            id="long line",
        ),
        pytest.param(
            EVENTS_NAME,
            "".join(f"1 0x1 1 S{n} Allocate\n" for n in range(257)),
            "line 257: more than 256 spaces",
            id="spaces",
        ),
        ("notes.txt", "Dear all,\nthe run failed.\n", "not a memtrace trace, nor"),
    ],
)
def test_what_is_ambiguous_names_file_line_and_cause(lab, name, text, message):
    with pytest.raises(memtrace.MemtraceError) as error:
        read(lab, name, text)
    assert name in str(error.value)
    assert message in str(error.value)


@settings(max_examples=300)
@given(st.sampled_from([USAGE, EVENTS]), st.data())
def test_any_edit_gives_a_result_or_a_clear_error(text, data):
    at = data.draw(st.integers(0, len(text)))
    junk = data.draw(
        st.binary(max_size=4) | st.text("0123456789e-.,;# \n{}", max_size=24).map(str.encode)
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, USAGE_NAME)
        path.write_bytes(
            text[:at].encode() + junk + text[at + data.draw(st.integers(0, 300)) :].encode()
        )
        try:
            (process,) = summary_json([path], stacks=False)["processes"]
        except memtrace.MemtraceError as error:
            assert USAGE_NAME in str(error)
        else:
            assert all(0 <= s["live_bytes"] <= s["peak_bytes"] for s in process["spaces"].values())


def test_a_folder_counts_each_process_once_and_labels_are_holders(lab):
    lab.write(USAGE, USAGE_NAME)
    lab.write(EVENTS, EVENTS_NAME)
    process = lab.process(".", USAGE_NAME)
    holders = {h["file"]: h["bytes"] for h in process["spaces"]["HIP"]["at_peak"]}
    assert holders == {'mesh, "fine"': 1 << 30, "halo cells": 1572864}
    assert process["max_rss_bytes"] == 120.5 * MIB
    (region,) = process["regions"]
    assert region["spaces"] == {"HIP": {"peak_bytes": SIZES[1], "retained_bytes": SIZES[2]}}

    lab.write(USAGE, "gpu-node-07-4243-HIP.memspace_usage")
    assert [process["pid"] for process in lab.summary()["processes"]] == [4242, 4243]
    with pytest.raises(memtrace.MemtraceError, match="2 processes"):
        memtrace.read(lab.folder)


def test_a_timeline_stands_in_for_events_that_stop_early(lab):
    lab.write(USAGE, USAGE_NAME)
    lab.write(EVENTS[: EVENTS.index(" cells")], EVENTS_NAME)
    trace = memtrace.read(lab.folder)
    assert trace.timeline("HIP").size.tolist() == SIZES
    assert "the label in line 4 may be cut off" in trace.warnings[0]
    assert "HIP has fewer events than timeline rows" in trace.warnings[1]
    assert "the trace ends within it" in lab.text()


def test_events_with_regions_alone(lab):
    lab.write(EVENTS[: EVENTS.index("0.000012")], EVENTS_NAME)
    assert (lab.process()["spaces"], lab.process()["regions"][0]["name"]) == ({}, "time step")


def test_a_renamed_copy_is_not_another_process(lab):
    lab.write(USAGE, USAGE_NAME.replace("memspace", "MEMSPACE"))
    lab.write(USAGE, "copy (1).memspace_usage")
    assert (lab.process()["host"], lab.process()["pid"]) == ("gpu-node-07", 4242)


@pytest.mark.parametrize(
    "names",
    [
        (USAGE_NAME, "run.mem_events"),
        (USAGE_NAME, EVENTS_NAME, "copy (1).mem_events", "copy (2).memspace_usage"),
        ("timeline.memspace_usage", "events.mem_events"),
    ],
)
def test_renamed_and_saved_again_they_are_still_one_process(lab, names):
    for name in names:
        form = FORMS["windows" if "copy" in name else "clean"]
        (lab.folder / name).write_bytes(form(EVENTS if "mem_events" in name else USAGE))
    process = lab.process()
    assert [h["bytes"] for h in process["spaces"]["HIP"]["at_peak"]] == [1 << 30, 1572864]
    assert (process["max_rss_bytes"], process["warnings"]) == (120.5 * MIB, [])


def test_files_that_were_renamed_alike_stay_together(lab):
    for run, size in (("before", "1024.0"), ("after", "512.0")):
        text = USAGE.replace("1024.0", size)
        lab.write(text, f"{run}-HIP.memspace_usage")
        lab.write(text.replace("HIP", "Host"), f"{run}-Host.memspace_usage")
    found = {process["host"]: list(process["spaces"]) for process in lab.summary()["processes"]}
    assert found == {"before": ["HIP", "Host"], "after": ["HIP", "Host"]}


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        (USAGE_NAME, USAGE.replace("90.5", "n/a"), "line 4: 'n/a' is not a number"),
        (USAGE_NAME, USAGE.replace("1024.0", "50.0"), "The timeline of HIP differs"),
        ("gpu-node-07-4242.memtrace", "?", "not a memtrace trace"),
    ],
)
def test_one_bad_file_is_named_and_hides_no_other(lab, name, text, warning):
    lab.write(EVENTS, EVENTS_NAME)
    lab.write(text, name)
    trace = memtrace.read(lab.folder)
    assert trace.timeline("HIP").size.tolist() == SIZES
    assert warning in trace.warnings[0]
    assert warning in lab.text()


def test_export_never_replaces_an_original_with_less(lab):
    lab.write(USAGE, USAGE_NAME)
    lab.write(EVENTS, EVENTS_NAME)
    for source, kind in ((EVENTS_NAME, "memspace_usage"), (USAGE_NAME, "mem_events")):
        assert "may hold more" in lab.memtrace("export", source, "--to", kind, status=2).stderr
    assert [path.read_text() for path in lab.files("gpu*")] == [USAGE, EVENTS]


def test_export_gives_the_same_bytes_back(lab):
    lab.write(USAGE, USAGE_NAME)
    lab.write(EVENTS, EVENTS_NAME)
    for kind, name, text in (
        ("memspace_usage", USAGE_NAME, USAGE),
        ("mem_events", EVENTS_NAME, EVENTS),
    ):
        lab.memtrace("export", ".", "--to", kind, "-o", "out/")
        assert (lab.folder / "out" / name).read_text() == text
        assert "is an input" in lab.memtrace("export", ".", "--to", kind, status=2).stderr
    lab.memtrace("export", EVENTS_NAME, "--to", "memspace_usage", "-o", "from-events")
    assert columns(lab.file("from-events/*"))[1] == ("1.5", "1025.5", "1024.0")

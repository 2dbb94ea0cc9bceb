"""Whole processes in Kokkos' files: as each version writes them, under other names, and long."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import MIB, columns

import memtrace
from memtrace._report.summary_json import summary_json

USAGE_HEADER = "# Space {}\n# Time(s)  Size(MB)   HighWater(MB)   HighWater-Process(MB)\n"
EVENTS_HEADER = (
    "# Memory Events\n# Time     Ptr                  Size        MemSpace      Op         Name\n"
)


def write_process(lab, moves, stem="node-42", ending="", to_tenths=False):
    """Writes the files that Kokkos Tools would for (seconds, space, pointer, bytes, label)."""
    events, timelines, levels, peaks = [EVENTS_HEADER], {}, {}, {}
    for row, (seconds, space, pointer, size, label) in enumerate(moves):
        operation = "Allocate  " if size > 0 else "DeAllocate"
        events.append(f"{seconds:f} {pointer:#16x} {size:14} {space:>16} {operation} {label}\n")
        digits = 1 if to_tenths and space in levels else 6
        level = levels[space] = levels.get(space, 0) + size
        peak = peaks[space] = max(peaks.get(space, 0), level)
        timelines.setdefault(space, [USAGE_HEADER.format(space)]).append(
            f"{seconds:.{digits}f} {level / MIB:.1f} {peak / MIB:.1f} {100 + row // 3:.1f}\n"
        )
    files = {f"-{space}.memspace_usage": rows for space, rows in timelines.items()}
    files[".mem_events"] = events
    for name, rows in files.items():
        (lab.folder / f"{stem}{name}{ending}").write_text("".join(rows))
    return [f"{stem}{name}{ending}" for name in files]


MOVES = [
    (0.311913, "Cuda", 0x1000, 8 * MIB, "mesh"),
    (0.312108, "Cuda", 0x2000, 30 * MIB, "field"),
    (0.320000, "Host", 0x3000, 2 * MIB, "mirror"),
    (0.340000, "CudaUVM", 0x4000, 3 * MIB, "halo"),
    (0.379795, "Cuda", 0x2000, -30 * MIB, "field"),
    (0.380185, "Cuda", 0x2000, 60 * MIB, "field"),
    (0.444391, "Cuda", 0x2000, -60 * MIB, "field"),
]
PEAKS = {"Cuda": 68 * MIB, "Host": 2 * MIB, "CudaUVM": 3 * MIB}


def peaks_of(process):
    assert process["warnings"] == []
    return {name: space["peak_bytes"] for name, space in process["spaces"].items()}


def test_a_timeline_whose_times_after_the_first_are_tenths(lab):
    name, *_ = write_process(lab, MOVES, to_tenths=True)
    assert peaks_of(lab.process(name)) == {"Cuda": 68 * MIB}
    timeline = memtrace.read(lab.folder / name).timeline("Cuda")
    assert timeline.time.tolist() == [0.311913, 0.311913, 0.4, 0.4, 0.4]
    assert (timeline.size / MIB).tolist() == [8, 38, 8, 68, 8]

    assert peaks_of(lab.process()) == PEAKS
    timeline = memtrace.read(lab.folder).timeline("Cuda")
    assert timeline.time.tolist() == [0.311913, 0.312108, 0.379795, 0.380185, 0.444391]
    assert (timeline.process_high_water / MIB).tolist() == [100, 100, 101, 101, 102]


@pytest.mark.parametrize(
    ("first", "second"), [("1.2e-05", "0.0"), ("0.35", "0.3"), ("123457", "123456.5")]
)
def test_the_first_time_may_have_been_rounded_up_too(lab, first, second):
    path = lab.write(f"{first} 1.0 1.0 9.0\n{second} 0.0 1.0 9.0\n", "n-1-HIP.memspace_usage")
    assert memtrace.read(path).timeline("HIP").time.tolist() == [float(first)] * 2


@pytest.mark.parametrize("renamed", ["node-42.mem_events", "node-42-Cuda.memspace_usage"])
def test_a_timeline_in_tenths_is_joined_to_its_events_under_any_name(lab, renamed):
    write_process(lab, [move for move in MOVES if move[1] == "Cuda"], to_tenths=True)
    lab.file(renamed).rename(lab.folder / f"other.{renamed.partition('.')[2]}")
    process = lab.process()
    assert (peaks_of(process), process["max_rss_bytes"]) == ({"Cuda": 68 * MIB}, 101 * MIB)


@pytest.mark.parametrize("header", [128, 256])
@pytest.mark.parametrize("space", ["HIPHostPinned", "HIPManaged"])
def test_hip_frees_that_count_the_header(lab, space, header):
    *_, events = write_process(
        lab,
        [
            (0.1, "HIP", 0x1000, 40_000_000, "A"),
            (0.2, space, 0x2000, MIB, "buffer"),
            (0.3, space, 0x2000, -MIB - header, "buffer"),
            (0.4, "HIP", 0x1000, -40_000_000, "A"),
        ],
    )
    process = lab.process(events)
    assert peaks_of(process) == {"HIP": 40_000_000, space: MIB}
    assert [space["live_bytes"] for space in process["spaces"].values()] == [0, 0]


@pytest.mark.parametrize("ending", [".txt", ".TXT", ".log", ".txt.txt"])
@pytest.mark.parametrize("stem", ["node-42", "run"])
def test_with_an_ending_appended_they_are_one_process(lab, stem, ending):
    names = write_process(lab, MOVES, stem, ending)
    lab.write("Not a file of Kokkos.\n", "notes.txt")
    for paths in (["."], names, names[:-1]):
        process = lab.process(*paths)
        assert peaks_of(process) == PEAKS
        assert (process["host"], process["pid"]) == (
            ("run", None) if stem == "run" else ("node", 42)
        )


def test_an_ending_on_some_files_drops_no_space_and_doubles_none(lab):
    cuda, host, _, events = write_process(lab, MOVES)
    lab.file(events).unlink()
    lab.file(cuda).rename(lab.folder / f"{cuda}.txt")
    lab.write(lab.file(host).read_text(), f"{host}.txt")
    assert peaks_of(lab.process()) == PEAKS


def test_txt_in_place_of_their_endings(lab):
    names = write_process(lab, MOVES)
    texts = [lab.file(name).rename(lab.file(name).with_suffix(".txt")) for name in names]
    assert peaks_of(lab.process(*texts)) == PEAKS


def test_a_trace_with_an_ending_appended(lab):
    lab.trace("import numpy as np\nblock = np.empty(1001, 'u1')")
    for path in lab.files("*.mem*"):
        path.rename(f"{path}.txt")
    assert peaks_of(lab.process()) == {"Host": 1001}


def test_of_two_files_of_events_the_longer_is_used(lab):
    write_process(lab, MOVES[:2])
    write_process(lab, MOVES, ending=".txt")
    process = lab.process("node-42.mem_events", "node-42.mem_events.txt")
    assert process["spaces"]["Cuda"]["peak_bytes"] == 68 * MIB
    assert process["warnings"] == [
        "node-42.mem_events differs from node-42.mem_events.txt, which is used."
    ]


def test_long_files_give_their_bytes_back(lab):
    def move(row):
        block = row // 2
        sign, space = 1 - row % 2 * 2, "Host" if block % 9 == 0 else "Cuda"
        return row // 7 / 1000, space, 0x1000, sign * (block % 50 + 1) * MIB, f"view {block % 99}"

    *timelines, events = write_process(lab, list(map(move, range(100_000))))
    originals = {name: lab.file(name).read_text() for name in (*timelines, events)}
    for folder, paths in (("all", ["."]), ("timelines", timelines)):
        lab.memtrace("export", *paths, "--to", "memspace_usage", "-o", f"{folder}/")
        assert all(
            lab.file(f"{folder}/{name}").read_text() == originals[name] for name in timelines
        )
    lab.memtrace("export", ".", "--to", "mem_events", "-o", "all/")
    assert lab.file(f"all/{events}").read_text() == originals[events]

    cuda = lab.file("*-Cuda.*")
    trace, rows = memtrace.read(cuda), len(columns(cuda)[0])
    cuda.write_text(originals[cuda.name] + "0.5 1.0 50.0 100.0\n")
    with pytest.raises(memtrace.MemtraceError, match="changed or removed while it was read"):
        trace.timeline("Cuda")
    assert f"line {rows + 3}: time runs backwards" in lab.memtrace("summary", cuda, status=2).stderr


@pytest.mark.no_sanitizer
@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("n-1-Cuda.memspace_usage", "1.0 8.0 8.0 90.0\n1.0 0.0 8.0 90.0\n"),
        ("n-1.mem_events", "1 0x10 8388608 Cuda Allocate A\n1 0x10 -8388608 Cuda DeAllocate A\n"),
    ],
    ids=["usage", "events"],
)
def test_memory_does_not_grow_with_the_rows(lab, name, rows):
    program = """
import sys, memtrace._cli.main
assert memtrace._cli.main.main() == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    kibibytes = []
    for pairs in (100_000, 1_000_000):
        lab.write(rows * pairs, name)
        output = lab.python("-c", program, "summary", name).stdout
        assert "8.0 MiB" in output
        kibibytes.append(int(output.split()[-1]))
    lab.file(name).unlink()
    assert kibibytes[1] - kibibytes[0] < 8 << 10


def test_a_long_file_is_read_where_no_temporary_file_can_be_written(lab):
    program = """
import resource, sys, memtrace
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
sizes = memtrace.read(sys.argv[1]).timeline("Cuda").size
print(len(sizes), sizes.sum() >> 20)
"""
    path = lab.write("1.0 8.0 8.0 90.0\n1.0 0.0 8.0 90.0\n" * 100_000, "n-1-Cuda.memspace_usage")
    assert lab.python("-c", program, path).stdout == "200000 800000\n"


def test_many_long_files_need_few_descriptors(lab):
    program = """
import resource, sys, memtrace._cli.main
resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
sys.exit(memtrace._cli.main.main())
"""
    for pid in range(24):
        rows = f"1.0 8.0 8.0 90.0\n1.0 0.0 8.0 {pid + 90}.0\n"
        lab.write(rows * 60_000, f"n-{pid}-Cuda.memspace_usage")
    found = json.loads(lab.python("-c", program, "summary", "--json", ".").stdout)
    assert [peaks_of(process) for process in found["processes"]] == [{"Cuda": 8 * MIB}] * 24


STEPS = st.tuples(st.sampled_from(["take", "free", "push", "pop"]), st.integers(0, 5))


@settings(max_examples=100)
@given(st.lists(STEPS, max_size=60))
def test_shared_pointers_and_overlapping_regions(tmp_path_factory, steps):
    """Against a model that follows every visit, and keeps a list of blocks for each pointer."""
    blocks, levels, under_way, visits, rows = {}, [0], [], [], []
    for row, (step, choice) in enumerate(steps):
        if step == "take":
            blocks.setdefault(choice, []).append(row + 1)
            levels.append(levels[-1] + row + 1)
            rows.append(f"{choice:#x} {row + 1} HIP Allocate A")
        elif step == "free" and blocks.get(choice):
            levels.append(levels[-1] - blocks[choice][-1])
            rows.append(f"{choice:#x} -{blocks[choice].pop()} HIP DeAllocate A")
        elif step == "push":
            visits.append([f"region {row}", len(levels) - 1, None])
            under_way.append(visits[-1])
            rows.append(f"PushRegion region {row} {{")
        elif step == "pop" and under_way:
            visit = under_way.pop(-1 - choice % len(under_way))
            visit[2] = len(levels)
            rows.append(f"}} PopRegion {visit[0] if choice else ''}")
    path = tmp_path_factory.mktemp("model") / "n-1.mem_events"
    path.write_text(EVENTS_HEADER + "".join(f"0.5 {row}\n" for row in rows))

    (process,) = summary_json([path], stacks=False)["processes"]
    found = {region["name"]: region["spaces"].get("HIP") for region in process["regions"]}
    for name, start, end in visits:
        change = np.subtract(levels[start:end], levels[start])
        use = {"peak_bytes": change.max(), "retained_bytes": change[-1]}
        assert found.pop(name) == (use if any(use.values()) else None)
    assert found == {}
    if len(levels) > 1:
        assert memtrace.read(path).timeline("HIP").size.tolist() == levels[1:]

"""What an explain trace says of each block's uses. The driver's calls come from launches.py."""

import json
import re
from collections import defaultdict

import pytest
from advice import install_launches
from uploads import UPLOADS

from memtrace._format.layout import Kind
from memtrace._format.spaces import CUDA
from memtrace._read.trace_file import TraceFile

pytestmark = [pytest.mark.hostcuda, pytest.mark.usefixtures("launches")]

START = "import cupy as cp, time, os; from launches import *\n"
WORDS = {Kind.FIRST_USE: "use", Kind.LAST_USE: "last", Kind.ESCAPE: "escape"}


def events_by_name(lab, source, **options):
    """Such as {"x": ["use 3", "last 5"]}, by the name that each block was assigned to."""
    lab.trace(START + source.lstrip("\n"), "--explain", **options)
    reader, live, found = TraceFile(lab.file()), {}, defaultdict(list)
    for events in reader.read():
        columns = (events.kind, events.space, events.address, events.id)
        for kind, space, address, stack in zip(*(c.tolist() for c in columns), strict=True):
            if space != CUDA or (kind != Kind.ALLOCATE and kind not in WORDS):
                continue
            frame = stack and reader.stacks[stack - 1][-1]
            if kind == Kind.ALLOCATE:
                live[address] = frame.source.partition(" =")[0]
            else:
                event = WORDS[kind] + (f" {frame.line}" if frame else "")
                found[live[address] if address else "all"].append(event)
    return found


def test_each_kind_of_call_uses_just_the_blocks_that_it_points_into(lab):
    found = events_by_name(
        lab,
        """
idle = cp.empty(1000, "u1")
a = cp.empty(1000, "u1")
b = cp.empty(1000, "u1")
c = cp.empty(1000, "u1")
d = cp.empty(1000, "u1")
e = cp.empty(1000, "u1")
f = cp.empty(1000, "u1")
launch(a[999:], a, 12345)
launch(b, form="configured")
launch(c, form="buffer")
call("cuMemsetD8_v2", d, 0, 1000)
call("cuMemcpyDtoH_v2", words(0), e, 8)
call("cuMemcpy2D_v2", words(0, 0, 1, words(0), 0, 0, 8, 0, 0, 2, 0, f, 0, 8, 8, 1))
""",
    )
    assert found == {name: [f"use {n}", f"last {n}"] for n, name in enumerate("abcdef", 9)}


def test_the_trace_grows_with_blocks_and_not_with_launches(lab):
    source = "x = cp.empty(1000)\nfor _ in range(5000):\n    launch(x)\nlaunch(x)\ndel x"
    assert events_by_name(lab, source) == {"x": ["use 4", "use 4", "last 5"]}


def test_a_table_of_pointers(lab):
    found = events_by_name(
        lab,
        """
joined = cp.empty(1000)
passed_on = cp.empty(1000)
constant = cp.empty(1000)
number = cp.empty(1000)
known, unknown = table_of(joined), table_of(passed_on)
launch(known, name="cupy_concatenate")
launch(unknown)
call("cuMemcpyHtoD_v2", 4096, words(1, constant), 16)
launch(number.data.ptr, name="cupy_fill")
""",
    )
    assert found["joined"] == ["use 7", "last 7"]
    assert found["passed_on"] == found["constant"] == found["number"] == ["escape"]


def test_tables_that_point_to_each_other(lab):
    source = """
x = cp.empty(1000)
inner = table_of(x)
outer = table_of(inner)
loop = cp.empty(1, "u8")
call("cuMemcpyHtoD_v2", loop, words(loop), 8)
launch(outer, loop)
"""
    found = events_by_name(lab, source)
    assert [found[name][-1] for name in ("x", "inner", "loop")] == ["escape"] * 3


def test_ways_to_escape(lab):
    found = events_by_name(
        lab,
        """
captured = cp.empty(1000)
texture = cp.empty(1000)
shared = cp.empty(1000)
launch(captured, stream=CAPTURING_STREAM)
call("cuTexObjectCreate", 0, words(2, texture, *[0] * 16))
call("cuIpcGetMemHandle", 0, shared)
del shared
in_its_place = cp.empty(1000)
for _ in range(9): launch(1, name=None)
other = cp.empty(1000)
call("cuGraphAddKernelNode_v2", 0)
""",
    )
    names = ("captured", "texture", "shared", "in_its_place")
    assert found == {**{name: ["escape"] for name in names}, "all": ["escape"] * 2}


def test_every_kind_of_upload_is_searched_for_pointers(lab):
    source = "from uploads import upload\n"
    for number, way in enumerate(UPLOADS):
        source += f"""
listed_{number} = cp.empty(1000)
skipped_{number} = cp.empty(1000)
table_{number} = cp.empty(64, "u8")
upload(call, words, "{way}", table_{number}, listed_{number}, skipped_{number}, 99)
launch(table_{number})
"""
    found = events_by_name(lab, source)
    for number, way in enumerate(UPLOADS):
        assert found[f"listed_{number}"] == ["escape"], way
        assert found[f"skipped_{number}"] == [], way
        assert len(found[f"table_{number}"]) == 3, way  # the first two uses, and the last
    assert "all" not in found
    assert "call_unreadable" not in lab.process()["warning_codes"]


def test_a_copy_between_blocks_uses_both_and_reads_neither(lab):
    found = events_by_name(
        lab,
        """
x = cp.empty(1000)
a = cp.empty(1, "u8")
b = cp.empty(1, "u8")
c = cp.empty(1, "u8")
ctypes.c_uint64.from_address(a.data.ptr).value = x.data.ptr
call("cuMemcpyBatchAsync_v2", words(b), words(a), words(8), 1, 0, 0, 0, 99)
call("cuMemcpyHtoD_v2", c, a, 8)
launch(b, c)
""",
    )
    assert found == {
        "a": ["use 7", "use 8", "last 8"],
        "b": ["use 7", "use 9", "last 9"],
        "c": ["use 8", "use 9", "last 9"],
    }


def test_calls_that_take_addresses_in_structs(lab):
    found = events_by_name(
        lab,
        """
flag = cp.empty(1000)
packed = cp.empty(1000)
shown = cp.empty(1000)
hidden = cp.empty(1000)
replaced = cp.empty(1000)
call("cuStreamBatchMemOp_v2", 99, 7 << 32 | 2, words(*[0] * 7, flag, *[0] * 4), 0)
call("cuMemBatchDecompressAsync", words(*[0] * 11, packed, *[0] * 4), 2, 0, 0, 99)
call("cuTensorMapEncodeTiled", words(shown, *[0] * 15), 2 << 32, shown)
call("cuTensorMapEncodeTiled", words(*[0] * 16), 2 << 32, hidden)
call("cuTensorMapReplaceAddress", words(*[0] * 16), replaced)
""",
    )
    names = ("flag", "packed", "shown")
    used = {name: [f"use {n}", f"last {n}"] for n, name in enumerate(names, 7)}
    assert found == {**used, "hidden": ["escape"], "replaced": ["escape"]}


SHARING = [
    '"cuMemExportToShareableHandle", 0, handle, 1, 0',
    '"cuMulticastBindMem", 5, 0, handle, 0, 8192, 0',
    '"cuMulticastBindMem_v2", 5, 0, 0, handle, 0, 8192, 0',
    '"cuLogicalEndpointBindMem", 5, 0, handle, 0, 8192, 0',
    '"cuMulticastBindAddr", 5, 0, start, 8192, 0',
    '"cuMulticastBindAddr_v2", 5, 0, 0, start, 8192, 0',
    '"cuLogicalEndpointBindAddr", 5, 0, start, 8192, 0',
]


def test_shared_memory_protects_the_blocks_that_lie_in_it_then_or_later(lab):
    source = "private = cp.empty(1024)\n"
    for number, arguments in enumerate(SHARING):
        source += f"""
live_{number} = cp.empty(1024)
handle, start = {number + 10}, live_{number}.data.ptr
call("cuMemCreate", words(handle), 8192, words(1, 1), 0)
call("cuMemMap", start, 8192, 0, handle, 0)
call({arguments})
del live_{number}
later_{number} = cp.empty(1024)
"""
    source += """
mapped_later = cp.empty(1024)
imported = cp.empty(1024)
call("cuMemMap", mapped_later, 8192, 0, 10, 0)
call("cuMemImportFromShareableHandle", words(50), 0, 1)
call("cuMemMap", imported, 8192, 0, 50, 0)
"""
    names = [f"{when}_{number}" for when in ("live", "later") for number in range(len(SHARING))]
    expected = {name: ["escape"] for name in (*names, "mapped_later", "imported")}
    assert events_by_name(lab, source) == expected
    assert "call_unreadable" not in lab.process()["warning_codes"]


def test_each_call_that_cannot_be_read_is_named_in_one_warning(lab):
    source = """
call("cuGraphAddMemsetNode", 0)  # no block is live yet
for _ in range(3):
    x = ones(16)
    call("cuGraphAddKernelNode_v2", 0)
    launch(1, name=None)
    call("cuMemExportToShareableHandle", 0, 12345, 1, 0)
for n in range(1100):
    call("cuMulticastBindAddr", 5, 0, 4096 + 16 * n, 8, 0)
"""
    process = lab.trace(START + source, "--explain")
    assert process["warning_codes"].count("call_unreadable") == 4
    assert re.findall(r"\bcu[A-Z]\w+", " ".join(process["warnings"])) == [
        "cuGraphAddKernelNode_v2",
        "cuLaunchKernel",
        "cuMemExportToShareableHandle",
        "cuMulticastBindAddr",
    ]
    assert "cuGraphAddKernelNode_v2" in lab.result.stderr


def test_last_uses_reach_the_trace_at_a_failure_and_after_idle_time(lab):
    found = events_by_name(
        lab,
        """
before = cp.empty(1 << 20)
launch(before)
try: cp.empty(1 << 40)
except MemoryError: pass
idle = cp.empty(1 << 20)
busy = cp.empty(1 << 20)
launch(idle, busy)
time.sleep(0.3)
launch(busy)
os._exit(0)
""",
    )
    assert found == {
        "before": ["use 3", "last 3"],
        "idle": ["use 8", "last 8"],
        "busy": ["use 8", "last 8", "use 10"],
    }


def test_an_outline_has_names_and_no_values(lab):
    source = 'password = "hunter2" + str(987654321)\n'
    source += "seen = seen['raw'] = seen['Ann Lee'] = seen['4111-1111'] = {}\nx = ones(1)\n"
    events_by_name(lab, source)
    reader = TraceFile(lab.file())
    list(reader.read())
    (outline,) = [text for text in reader.recording.process.outlines if "job.py" in text]
    first, keys = json.loads(outline)[1][1:3]
    assert first == ["assign", 2, 2, ["str"], ["password"], [], [], "", ["str"], ["str"]]
    assert keys[3:5] == [["seen"], ["seen", "seen['raw']"]]
    for value in (b"hunter2", b"Ann Lee", b"4111-1111"):
        assert value not in lab.file().read_bytes()


def test_outlining_loads_no_lazy_module(lab):
    source = """
        import sys, types, numpy as np
        class Lazy(types.ModuleType):
            __dict__ = property(lambda self: print("loaded"))
            __getattr__ = lambda self, name: print("loaded")
        x = np.empty(16 << 20, "u1")
        np.empty(64 << 20, "u1")
        sys.modules["lazy"] = Lazy("lazy")
        """
    assert [saving["cause"] for saving in lab.trace(source, "--explain")["savings"]] == ["dead"]
    assert lab.result.stdout == ""


def test_a_cupti_that_was_detached_gives_a_warning_and_no_advice(lab):
    process = lab.trace(START + "x = ones(64)\ndetach()\nones(64)\nlaunch(eval('x'))", "--explain")
    assert process["savings"] == []
    assert sum("CUPTI stopped reporting" in warning for warning in process["warnings"]) == 1


def test_a_driver_before_cuda_12_4_gives_one_warning(lab, tmp_path_factory):
    install_launches(lab, tmp_path_factory.mktemp("old"), "-DBEFORE_CUDA_12_4")
    source = "x = ones(8)\nrows = [ones(8)[:64] for _ in range(8)]"
    process = lab.trace(START + source, "--explain")
    assert sum("CUDA 12.4" in warning for warning in process["warnings"]) == 1
    assert [saving["cause"] for saving in process["savings"]] == ["view"]

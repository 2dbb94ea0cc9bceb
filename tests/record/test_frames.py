"""The position and the source text of each frame, also of code that dies and files that change."""

import sys

import pytest
from lab import ON, by_line

from memtrace._format.layout import PAYLOAD_BYTES, SLOT_BYTES, Kind


def frames_in(path):
    """Position, file, function and source of each frame, straight from the trace's bytes."""
    data, payload, frames = path.read_bytes(), b"", []
    for at in range(SLOT_BYTES, len(data), SLOT_BYTES):
        kind = data[at] & 63
        if kind == Kind.FRAME:
            length = int.from_bytes(data[at + 8 : at + 12], "little")
            frames.append(payload[:length].decode().split("\0"))
        payload = payload + data[at + 1 : at + 1 + PAYLOAD_BYTES] if kind == Kind.PAYLOAD else b""
    return frames


@pytest.mark.parametrize("flags", [[], ["-X", "no_debug_ranges"]])
def test_positions_and_text_are_pythons_own_in_a_long_module(lab, flags):
    forms = [
        "x = make()",
        "y = ['é', make(), make()]",
        "z = make(\n\n)",
        "w = (" + " " * 200 + "make())",
        "for _ in range(2):\n    if x is not None: make()" + "\n" * 70,
    ]
    body = "\n".join(
        f"if wanted == {n * 37 % 500}:\n  " + forms[n % 5].replace("\n", "\n  ") for n in range(500)
    )
    lab.write(f"""
import sys, numpy as np
seen, x = set(), 0
def make():
    caller = sys._getframe(1)
    line, last, start, end = positions[caller.f_lasti // 2]
    seen.add(str(line) if start is None else f"{{line}} {{start}} {{end if last == line else 0}}")
    return np.empty(8)
positions = list(sys._getframe().f_code.co_positions())
for wanted in range(500):
    {body.replace(chr(10), chr(10) + "    ")}
print(*seen, sep="\\n")
""")
    expected = set(lab.python(*flags, "job.py", env=ON).stdout.splitlines())
    lines = (lab.folder / "job.py").read_text().splitlines()
    found = {at: text for at, _, function, text in frames_in(lab.file()) if function == "<module>"}
    assert len(expected) >= 500
    assert found == {at: lines[int(at.split()[0]) - 1] for at in expected}


@pytest.mark.parametrize("deaths", [1, 100])
def test_code_at_a_dead_ones_address_has_its_own_lines(lab, deaths):
    process = lab.trace(f"""
        import numpy as np
        kept = []
        for line in range(1, 201):
            exec(compile("\\n" * (line - 1) + "kept.append(np.empty(line, 'u1'))", "made.py", "exec"))
            others = [compile("np.empty(1)", "other.py", "eval") for _ in range({deaths - 1})]
            for _ in map(eval, others): pass
            others = _ = None
    """)
    assert by_line(process["spaces"]["Host"]["at_exit"]) == {n: n for n in range(1, 201)}


EDITED = """
    import os, time, numpy as np
    early = np.empty(1000, "u1")
    time.sleep(0.05)
    text = open(__file__).read().replace("late" + " =", "fake =")
    {}
    import memtrace
    with memtrace.trace(dir="scope"):
        late = np.empty(2000, "u1")
"""


@pytest.mark.parametrize(
    "edit",
    [
        "open(__file__, 'w').write(text)",
        "open('new', 'w').write(text); os.utime('new', (1, 1)); os.rename('new', __file__)",
        "open(__file__, 'w').write(text); time.sleep(0.05); os.fork() and os._exit(os.wait()[1])",
    ],
)
@pytest.mark.parametrize("env", [ON, {}])
def test_an_edited_script_gives_no_wrong_text(lab, edit, env):
    lab.python(lab.write(EDITED.format(edit)), env=env)
    (holder,) = lab.process("scope")["spaces"]["Host"]["at_exit"]
    assert (holder["line"], holder["source"]) == (8, "")
    if env:
        texts = [frame[3] for path in lab.files() for frame in frames_in(path)]
        assert 'early = np.empty(1000, "u1")' in texts


def test_a_scope_has_the_text_of_a_script_that_was_just_written(lab):
    lab.python(lab.write(EDITED.format("pass")))
    (holder,) = lab.process("scope")["spaces"]["Host"]["at_exit"]
    assert holder["source"] == 'late = np.empty(2000, "u1")'


def test_a_module_that_is_written_imported_edited_and_reloaded(lab):
    text = "import numpy as np\\ndef f(): return np.empty({0}1, 'u1')\\ndef g(): return np.empty({0}2, 'u1')"
    lab.trace(f"""
        import importlib, pathlib, time
        pathlib.Path("made.py").write_text("{text.format(10)}")
        import made
        first, old = made.f(), made.g
        time.sleep(0.05)
        pathlib.Path("made.py").write_text("{text.format(200)}")
        importlib.reload(made)
        kept = old(), made.f()
    """)
    texts = [frame[3] for frame in frames_in(lab.file()) if frame[2] in ("f", "g")]
    reloaded = "def f(): return np.empty(2001, 'u1')" if sys.version_info >= (3, 12) else ""
    assert texts == ["def f(): return np.empty(101, 'u1')", "", reloaded]

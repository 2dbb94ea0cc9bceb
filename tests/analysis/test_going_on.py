"""An analysis that goes on as its file grows ends with the result of one that read it whole."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import TESTS

from memtrace._analysis.analysis import Analysis
from memtrace._read.trace_file import TraceFile
from memtrace._report.summary_json import process_json

TRACES = ["release/format1/whole", "data/four_libraries", "data/mixed", "data/stages"]
OPENING_BYTES = 2400  # enough for the notes that say whose trace it is


@pytest.mark.parametrize("name", TRACES)
@settings(max_examples=15)
@given(st.data())
def test_any_pieces_give_the_same_result(name, data):
    whole = TESTS / f"{name}.memtrace"
    content = whole.read_bytes()
    cuts = sorted(
        data.draw(st.sets(st.integers(OPENING_BYTES, len(content)), min_size=1, max_size=9))
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, whole.name)
        path.write_bytes(content[: cuts[0]])
        analysis = Analysis(TraceFile(path))
        for cut in [*cuts, len(content)]:
            path.write_bytes(content[:cut])
            result = analysis.read().result()
        assert process_json(result) == process_json(Analysis(TraceFile(whole)).read().result())

"""An analysis that goes on as its file grows ends with the result of one that read it whole."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import TESTS
from traces import TraceWriter

from memtrace._model.analysis import Analysis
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
            result = analysis.read().model()
        assert process_json(result) == process_json(Analysis(TraceFile(whole)).read().model())


def test_a_segment_is_charged_to_its_block_in_a_later_piece(tmp_path):
    with TraceWriter(tmp_path) as trace:
        trace.add("reserve", size=2052 << 10, address=1 << 40)
        trace.add("allocate", size=2052 << 10, line=7)
        trace.add("driver", size=4 << 20)
    content = trace.path.read_bytes()
    trace.path.write_bytes(content[: -3 * 24])
    analysis = Analysis(TraceFile(trace.path)).read()
    trace.path.write_bytes(content)
    result = analysis.read().model()
    assert result.cards[0].worst_fit.line == 7

"""The plot."""

import pytest
from awkward import PROGRAM, texts_of_svg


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

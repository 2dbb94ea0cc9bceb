"""The page, driven in Chromium."""

import os
import shutil

import pytest
from awkward import AWKWARD_FILE, PROGRAM, SCRIPT_TAG
from lab import MIB
from traces import TraceWriter

SPIKE = """
    import numpy as np
    for step in range(30_000):
        np.empty(50 << 20 if step == 12_345 else 1000 + step, "u1")
"""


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

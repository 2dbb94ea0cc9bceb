import pytest
from browser import Page, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def open_report(lab, browser):
    """Writes the page and opens it. It may ask for no other file, and log no error."""
    tab, requests, errors = browser.new_page(viewport={"width": 1200, "height": 1600}), [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(error))
    address = (lab.folder / "report.html").as_uri()

    def opened(*paths):
        lab.memtrace("report", *(paths or ["."]))
        tab.goto(address)
        tab.wait_for_selector("body[data-ready]")
        return Page(tab)

    yield opened
    tab.close()
    assert (set(requests), errors) == ({address}, [])

import pytest
from playwright.sync_api import expect

from tests.browser.chromium import running_chromium
from tests.support.server import running_server

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def server():
    """It sheds no load, since a browser on the same cores can leave it too little for a second stream."""
    with running_server(shed_load=False) as shared:
        yield shared
        assert "Traceback" not in shared.log


# Not for the whole session: Playwright keeps an event loop running, under which asyncio tests cannot start.
@pytest.fixture(scope="module")
def browser():
    with running_chromium() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """A fresh tab that may use the microphone. An uncaught error or a breach of the page's policy fails the test."""
    with browser.new_context(permissions=["microphone"]) as context:
        context.set_default_timeout(PATIENCE_MS)
        tab, faults = context.new_page(), []
        tab.on("pageerror", faults.append)
        tab.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield tab
    assert not faults

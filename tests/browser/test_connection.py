"""Real servers that are full, drained, frozen and killed under the page."""

import signal

import numpy as np
import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from tests.browser.actions import (
    button,
    download,
    encoded,
    expect_notice,
    expect_outdated,
    pick,
    record_more,
    stop_and_download,
    visit,
)
from tests.browser.balancer import balancer_before
from tests.browser.wire import Wire
from tests.support.server import running_server, wait_until

# Counts a piece when the page takes it from the audio thread, whatever then becomes of it.
KEEP_CAPTURED = """
    window.captured = [];
    const { set } = Object.getOwnPropertyDescriptor(MessagePort.prototype, "onmessage");
    Object.defineProperty(MessagePort.prototype, "onmessage", {
      set(handler) {
        set.call(this, handler && ((event) => (event.data?.buffer && captured.push(event.data), handler(event))));
      },
    });
"""


def start_unchanged(page, server):
    page.add_init_script(KEEP_CAPTURED)
    visit(page, server)
    pick(page, "passthrough")
    button(page, "Start microphone").click()
    record_more(page, 1)


def assert_nothing_is_lost(page, recording, rate, seconds):
    """It is all that was captured, but for the moment before the stream opened."""
    assert len(recording) >= seconds * rate
    every_50th = f"captured.flatMap((piece) => [...piece]).slice(-{len(recording)}).filter((_, i) => i % 50 === 0)"
    np.testing.assert_allclose(recording[::50], page.evaluate(every_50th), atol=1e-4)


def expect_connection(page, text):
    expect(page.locator("#connection")).to_contain_text(text)
    expect(page.locator("#connection")).to_be_in_viewport()


def test_a_drain_is_announced_and_the_microphone_moves_without_losing_a_sample(page, server):
    with running_server(drain_grace_s=120) as leaving, balancer_before(leaving) as balancer:
        start_unchanged(page, balancer)
        leaving.process.terminate()
        expect_connection(page, "The server is shutting down")
        record_more(page, 1)
        balancer.port = server.port
        expect_connection(page, "Moved to a new connection")
        assert leaving.process.wait(60) == 0
        record_more(page, 1)
        recording, rate, _ = stop_and_download(page)
    expect(page.locator("#outdated")).to_be_hidden()
    assert_nothing_is_lost(page, recording, rate, 3)


def test_a_start_during_a_drain_is_told_from_a_full_server(page):
    with running_server(drain_grace_s=120) as server:
        visit(page, server)
        with connect(server.stream_url()):
            server.process.terminate()
            wait_until(lambda: "draining" in server.log, "the drain")
            button(page, "Start microphone").click()
            expect_notice(page, "The server is shutting down")
            expect(button(page, "Try again")).to_be_visible()


@pytest.mark.parametrize(("phase", "format", "lag_s"), [("Uploading…", "WAV", 0.1), ("Processing…", "FLAC", 0)])
def test_a_shutdown_during_an_upload_is_explained_and_can_be_retried(page, server, tmp_path, phase, format, lag_s):
    (path := tmp_path / "long").write_bytes(encoded(np.zeros(8000 * 1800, np.int16), 8000, format=format))
    with running_server(drain_grace_s=0) as leaving, balancer_before(leaving) as balancer:
        visit(page, balancer)
        balancer.lag_s = lag_s
        page.set_input_files("#file", path)
        expect(page.get_by_text(phase)).to_be_visible()
        wait_until(lambda: leaving.metric("hopline_sessions", kind="upload"), "the upload to arrive")
        leaving.process.terminate()
        expect_notice(page, "The server is shutting down. “long”")
        balancer.port = server.port
        with page.expect_request("**/v1/process*"):
            button(page, "Try again").click()
        button(page, "Cancel").click()


def test_a_frozen_server_is_noticed_within_two_seconds_and_the_speech_is_kept(page):
    wire = Wire(page)
    page.clock.install()
    with running_server() as server:
        start_unchanged(page, server)
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)  # so that the two seconds are counted exactly
        server.process.send_signal(signal.SIGSTOP)
        try:
            sent = len(wire.sent)
            wait_until(lambda: page.wait_for_timeout(50) or len(wire.sent) > sent + 50, "a second of speech")
            page.clock.run_for(1800)  # the rest is for the audio that a pipeline may hold back
            expect_connection(page, "The server is not answering")
        finally:
            server.process.send_signal(signal.SIGCONT)
        page.clock.resume()
        expect(page.locator("#connection")).to_be_hidden()
        recording, rate, _ = stop_and_download(page)
    expect(page.locator("#outdated")).to_be_hidden()
    assert_nothing_is_lost(page, recording, rate, 2)


def test_what_a_lost_server_never_answered_is_kept_and_can_be_processed_later(page, server):
    with running_server() as lost, balancer_before(lost) as balancer:
        start_unchanged(page, balancer)
        lost.process.kill()
        expect_connection(page, "The connection was lost")
        record_more(page, 2)
        recording, rate, _ = stop_and_download(page)
        expect_outdated(page, "the server did not answer")
        assert_nothing_is_lost(page, recording, rate, 3)
        button(page, "Try a synthetic clip").click()
        expect_notice(page, "The server cannot be reached")

        balancer.port = server.port
        button(page, "Process again").click()
        expect(page.locator("#outdated")).to_be_hidden()
        np.testing.assert_allclose(download(page)[0], recording, atol=1e-4)


def test_the_chain_can_be_changed_on_a_server_that_has_room_for_one_stream(page):
    with running_server(max_sessions=1) as server:
        start_unchanged(page, server)
        pick(page, "filter")
        expect(page.locator("#details")).to_contain_text("filter")
        record_more(page, 1)
        recording, rate, name = stop_and_download(page)
    assert name == "recording-filter.wav"
    assert_nothing_is_lost(page, recording, rate, 2)


def test_a_server_that_is_full_when_the_stream_comes_back_is_said_to_be_full(page):
    with running_server() as lost, running_server(max_sessions=1) as full, balancer_before(lost) as balancer:
        page.route(
            "**/client/hopline.js",
            lambda route: route.fulfill(
                response=(got := route.fetch()), body=got.text().replace("retrySeconds = 30", "retrySeconds = 3")
            ),
        )
        start_unchanged(page, balancer)
        with connect(full.stream_url()):
            balancer.port = full.port
            lost.process.kill()
            expect_notice(page, "the server is now full")

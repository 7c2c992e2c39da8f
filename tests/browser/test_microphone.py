import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import hopline_dsp
from tests.browser.actions import (
    assert_denoised,
    button,
    download,
    expect_notice,
    expect_result,
    lower_limits,
    record_more,
    visit,
)
from tests.browser.chromium import INSECURE_HOST
from tests.browser.speakers import Speakers
from tests.support.server import running_server, wait_until
from tests.support.speech import level_db, snr

SPY_ON_MICROPHONE = """
    const ask = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    navigator.mediaDevices.getUserMedia = async (wishes) => {
      const media = await ask(wishes);
      window.track = media.getAudioTracks()[0];
      return media;
    };
"""


class Wire:
    """What the page's WebSockets carry."""

    def __init__(self, page):
        self.urls, self.sent, self.received = [], [], []
        page.on("websocket", self._watch)

    def _watch(self, socket):
        self.urls.append(socket.url)
        socket.on("framesent", lambda frame: self.sent.append(frame))
        socket.on("framereceived", lambda frame: self.received.append(frame))

    def input(self):
        return np.frombuffer(b"".join(frame for frame in self.sent if isinstance(frame, bytes)), "<f4")

    def messages(self, type):
        texts = [json.loads(frame) for frame in self.received if isinstance(frame, str)]
        return [message for message in texts if message["type"] == type]


def stop_and_download(page):
    button(page, "Stop microphone").click()
    expect_result(page)
    return download(page)


def test_the_recording_is_the_microphone_denoised(page, server):
    wire = Wire(page)
    page.add_init_script(SPY_ON_MICROPHONE)
    visit(page, server)
    button(page, "Start microphone").click()
    record_more(page, 5)

    settings = page.evaluate("track.getSettings()")
    assert not any(settings[name] for name in ("noiseSuppression", "echoCancellation", "autoGainControl"))
    expect(page.locator("#round-trip")).to_have_text(re.compile(r"\d+ ms"))
    expect(page.locator("#latency")).to_have_text(f"{wire.messages('ready')[0]['latency_ms']:.0f} ms")
    for name in ("Input level", "Output level"):
        expect(page.get_by_role("meter", name=name)).to_have_text(re.compile(r"−[1-5]\d dB"))

    after, rate, name = stop_and_download(page)
    assert name == "recording-denoise.wav"
    assert_denoised(wire.input(), after, rate)
    assert snr(hopline_dsp.load("denoise").process(wire.input(), rate), after) > 50
    assert page.evaluate("track.readyState") == "ended"


def test_controls_change_the_live_stream_and_no_sample_is_lost(page, server):
    wire = Wire(page)
    visit(page, server)
    button(page, "Start microphone").click()
    record_more(page, 1)
    page.get_by_label("Pipeline", exact=True).select_option("filter")
    record_more(page, 1)
    page.get_by_label("Gain").fill("40")
    expect(page.locator("output").last).to_have_text("−20 dB")
    wait_until(lambda: page.wait_for_timeout(50) or wire.messages("updated")[-1]["params"].get("gain_db"), "the update")
    record_more(page, 2)
    after, rate, _ = stop_and_download(page)

    assert [re.search(r"pipeline=(\w+)", url)[1] for url in wire.urls] == ["denoise", "filter"]
    assert len(after) == len(wire.input())
    assert level_db(after[-rate // 2 :]) - level_db(wire.input()[-rate // 2 :]) == pytest.approx(-20, abs=0.2)


def test_a_fixed_parameter_opens_a_new_stream_and_a_refused_one_is_explained(page, server):
    wire = Wire(page)
    visit(page, server)
    button(page, "Start microphone").click()
    record_more(page, 0)
    with page.expect_websocket(lambda socket: "link_channels=true" in socket.url):
        page.get_by_label("Link channels").check()
    page.get_by_label("Pipeline", exact=True).select_option("filter")
    page.get_by_label("High-pass").press("End")
    page.get_by_label("Low-pass").press("ArrowRight")
    expect_notice(page, "lowpass_hz must be above highpass_hz")
    page.get_by_label("High-pass").press("Home")
    expect(page.get_by_role("alert")).to_be_hidden()
    assert len(stop_and_download(page)[0]) == len(wire.input())


def test_nothing_is_heard_until_asked_for(page, server):
    speakers = Speakers(page)
    visit(page, server)
    for _ in range(2):
        button(page, "Start microphone").click()
        record_more(page, 2)
        expect(page.get_by_text("Wear headphones")).to_be_visible()
        assert speakers.peak() == 0
        page.get_by_label("Listen while you speak").check()
        wait_until(lambda: speakers.peak() > 0.02, "the monitor to sound")
        button(page, "Stop microphone").click()
        expect(button(page, "Play")).to_be_enabled()


def test_a_full_recording_stops_and_is_kept(page, server):
    lower_limits(page, MOST_RECORDING_S=1)
    visit(page, server)
    button(page, "Start microphone").click()
    expect_notice(page, "The recording is full")
    after, rate, _ = download(page)
    assert len(after) == pytest.approx(rate, rel=0.03)


def test_a_clip_takes_over_from_the_microphone(page, server):
    page.add_init_script(SPY_ON_MICROPHONE)
    visit(page, server)
    button(page, "Start microphone").click()
    record_more(page, 1)
    button(page, "Try a synthetic clip").click()
    expect_result(page, "16 kHz mono")
    expect(button(page, "Start microphone")).to_be_visible()
    assert page.evaluate("track.readyState") == "ended"


def test_a_lost_server_is_explained_and_the_recording_kept(page):
    with running_server() as server:
        visit(page, server)
        button(page, "Start microphone").click()
        record_more(page, 1)
        expect(page.locator("#round-trip")).to_contain_text("ms")
        server.process.kill()
        expect_notice(page, "The connection to the server was lost")
    assert len(download(page)[0]) > 0
    for source in ("Start microphone", "Try a synthetic clip"):
        button(page, source).click()
        expect_notice(page, "The server cannot be reached")


def test_a_denied_microphone_is_explained(page, server):
    page.context.clear_permissions()
    page.context.grant_permissions([])
    visit(page, server)
    button(page, "Start microphone").click()
    expect_notice(page, "The microphone is blocked")


def test_an_insecure_origin_is_explained_and_still_takes_files(page, server):
    page.goto(f"http://{INSECURE_HOST}:{server.port}")
    button(page, "Start microphone").click()
    expect_notice(page, "The microphone needs a secure page")
    button(page, "Try a synthetic clip").click()
    expect_result(page)

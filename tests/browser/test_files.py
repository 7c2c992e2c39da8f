import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

import hopline_dsp
from tests.browser.actions import (
    assert_denoised,
    button,
    choose_file,
    download,
    encoded,
    expect_notice,
    expect_result,
    lower_limits,
    pick,
    visit,
)
from tests.browser.speakers import Speakers
from tests.support.server import wait_until
from tests.support.speech import clean_speech, noise, noisy_speech, snr

BRIGHTNESS_BY_ROW = """(canvas) => {
  const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const green = (row) => data.subarray(4 * row * width, 4 * (row + 1) * width).filter((_, i) => i % 4 === 1);
  return Array.from({ length: height }, (_, row) => green(row).reduce((sum, value) => sum + value, 0) / width);
}"""


def brightness(page, side):
    return np.array(page.get_by_role("img", name=f"Spectrogram of the {side}").evaluate(BRIGHTNESS_BY_ROW))


def test_the_bundled_clip_comes_back_denoised_and_nothing_is_loaded_from_elsewhere(page, server):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    visit(page, server)
    button(page, "Try a synthetic clip").click()
    expect_result(page, "dB lower")
    expect(page.get_by_role("heading", level=2)).to_contain_text("Synthetic")

    after, rate, _ = download(page)
    assert_denoised(noisy_speech(), after, rate)
    assert snr(clean_speech(), after) > snr(clean_speech(), noisy_speech()) + 1
    assert brightness(page, "output").mean() < 0.8 * brightness(page, "input").mean()
    assert all(url.removeprefix("blob:").startswith(server.url) for url in urls)


def test_a_dropped_file_keeps_its_name_as_text(page, server):
    name = "<img src=x> & <b>co.flac"
    stereo = np.stack([noisy_speech(44100)[:44100], noise(44100)])
    visit(page, server)
    transfer = page.evaluate_handle(
        """([bytes, name]) => {
          const transfer = new DataTransfer();
          transfer.items.add(new File([Uint8Array.from(bytes, (c) => c.charCodeAt())], name));
          return transfer;
        }""",
        [encoded(stereo.T, 44100, "PCM_24", "FLAC").decode("latin-1"), name],
    )
    page.dispatch_event("h1", "drop", {"dataTransfer": transfer})
    expect_result(page, "44.1 kHz stereo")
    expect(page.get_by_role("heading", level=2)).to_have_text(name)
    assert snr(hopline_dsp.load("denoise").process(stereo, 44100), download(page)[0].T) > 50


def test_a_tone_is_drawn_where_the_axis_says(page, server):
    visit(page, server)
    choose_file(page, "tone.wav", encoded(0.3 * np.sin(2 * np.pi * 3000 * np.arange(48000) / 48000), 48000))
    expect_result(page)
    rows = brightness(page, "input")
    picture, tick = (page.locator(f"#before {part}").bounding_box() for part in ("canvas", ":text-is('3 kHz')"))
    tick_depth = (tick["y"] + tick["height"] / 2 - picture["y"]) / picture["height"]
    assert rows.argmax() / len(rows) == pytest.approx(tick_depth, abs=0.015)
    expect(page.get_by_role("meter", name="Input level")).to_have_text("−13 dB")


def test_the_switch_changes_what_is_heard_and_keeps_the_position(page, server):
    """The file is a ramp, so a sample's value tells its position."""
    seconds, gain = 100, 0.001
    speakers = Speakers(page)
    visit(page, server)
    pick(page, "filter")
    page.get_by_label("Gain").press("Home")
    choose_file(page, "ramp.wav", encoded(np.linspace(0, 1, 8000 * seconds), 8000, "FLOAT"))
    expect_result(page, "60 dB lower")
    assert speakers.peak() == 0

    def hear(side, scale):
        page.get_by_role("radio", name=side).check()
        return wait_until(
            lambda: 0.2 < (block := speakers.latest() / scale).min() <= block.max() < 1 and block[-1], side
        )

    page.get_by_label("Position").fill("0.25")
    button(page, "Play").click()
    positions = [hear("After", gain), hear("Before", 1), hear("After", gain)]
    button(page, "Pause").click()
    positions.append(float(page.get_by_label("Position").input_value()) + 0.01)
    assert positions[0] >= 0.25
    assert positions == sorted(positions)
    wait_until(lambda: abs(speakers.latest()).max() < 1e-9, "silence")


def test_new_settings_process_the_file_again_within_its_rate(page, server):
    audio = noise(8000)
    visit(page, server)
    pick(page, "filter")
    page.get_by_label("Low-pass").press("ArrowLeft")
    expect(page.get_by_label("Low-pass")).to_have_attribute("aria-valuetext", "19 kHz")
    choose_file(page, "phone.wav", encoded(audio, 8000, "FLOAT"))
    expect_result(page, "8 kHz mono")
    expect(page.get_by_label("Low-pass")).to_have_attribute("aria-valuetext", "3.9 kHz")
    page.get_by_label("Gain").fill("50")
    expect_result(page, "10 dB lower")
    assert snr(hopline_dsp.load("filter").process(audio, 8000, lowpass_hz=3900, gain_db=-10), download(page)[0]) > 60


def test_a_refused_file_is_explained_and_the_last_result_kept(page, server):
    visit(page, server)
    choose_file(page, "good.wav", encoded(noise(8000), 8000))
    expect_result(page)
    choose_file(page, "notes.txt", b"not audio at all" * 20)
    expect_notice(page, "This is not a recording. “notes.txt”")
    choose_file(page, "empty.wav", encoded(noise(0), 8000))
    expect_notice(page, "“empty.wav”: This file holds no audio")
    pick(page, "passthrough")
    expect_result(page, "passthrough")
    assert download(page)[2] == "good-passthrough.wav"


def test_progress_shows_and_can_be_cancelled(page, server):
    visit(page, server)
    page.route("**/v1/process*", lambda route: None)  # never answered
    button(page, "Try a synthetic clip").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    button(page, "Cancel").click()
    expect(page.get_by_role("progressbar")).to_be_hidden()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_large_files_meet_plain_limits(page, server):
    lower_limits(page, MOST_FILE_BYTES=100_000, MOST_PREVIEW_SAMPLES=16000)
    visit(page, server)
    for too_large in (encoded(noise(60_000), 8000), encoded(np.zeros(60_000), 8000, format="FLAC")):
        choose_file(page, "large", too_large)
        expect_notice(page, "too large for the page")
        choose_file(page, "long.wav", encoded(noise(40_000), 8000))
        expect_notice(page, "plays its first 0:02")
    assert len(download(page)[0]) == 40_000


def test_every_sample_format_is_read_as_libsndfile_reads_it(page, server, tmp_path):
    read = """async (bytes) => {
      const { readWav } = await import("./static/sound/wav.js");
      const url = "v1/process?pipeline=passthrough";
      const wav = await (await fetch(url, { method: "POST", body: Uint8Array.from(bytes) })).blob();
      const { buffer } = await readWav(wav, Infinity);
      return [[...buffer.getChannelData(2)], [...new Uint8Array(await wav.arrayBuffer())]];
    }"""
    visit(page, server)
    for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"):
        audio = noise(300, 3, level=0.25).clip(-1, 1) * np.geomspace(1e-3, 1, 300)[:, None]
        samples, wav = page.evaluate(read, list(encoded(audio, 8000, subtype)))
        (path := tmp_path / "result.wav").write_bytes(bytes(wav))
        assert soundfile.info(path).subtype == subtype
        np.testing.assert_allclose(samples, soundfile.read(path)[0][:, 2], atol=1e-7, err_msg=subtype)

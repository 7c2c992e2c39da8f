"""The REST routes, against a real server."""

import io
import json
import random

import httpx
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from hopline_client import Client, ServerError
from hopline_client.uploads import read_warnings, warning_headers
from hopline_dsp import load
from hopline_dsp.audio_files import OUTPUT_FORMATS, FileWarning, read_audio
from hopline_dsp.errors import ResultTooLargeError
from tests.support.media import PICTURE, make, wav_bytes
from tests.support.server import running_server
from tests.support.speech import NOISY_PATH, noise, noisy_speech


def post(server, content=None, files=None, headers=None, **query):
    return httpx.post(
        f"{server.url}/v1/process", params=query, content=content, files=files, headers=headers, timeout=60
    )


@pytest.mark.parametrize("how", ["raw", "multipart", "chunked", "as curl sends it"])
def test_a_file_comes_back_denoised_as_wav(server, how):
    data = NOISY_PATH.read_bytes()
    bodies = {
        "raw": {"content": data},
        "multipart": {"files": {"file": ("wrong name.mp3", data)}},
        "chunked": {"content": iter([data[:999], data[999:]])},
        "as curl sends it": {"content": data, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
    }
    response = post(server, **bodies[how], attenuation_limit_db=12)
    assert response.headers["content-type"] == "audio/wav"
    output, rate = soundfile.read(io.BytesIO(response.content))
    assert rate == 16000
    assert_allclose(output, load("denoise").process(noisy_speech(), 16000, attenuation_limit_db=12), atol=1 / 32768)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW"])
def test_rate_channels_and_sample_format_are_kept(server, subtype):
    data = wav_bytes(noise(70001, 3), 22050, subtype)
    result = post(server, data, pipeline="passthrough").content
    info = soundfile.info(io.BytesIO(result))
    assert (info.samplerate, info.channels, info.subtype) == (22050, 3, subtype)
    assert_allclose(soundfile.read(io.BytesIO(result))[0], soundfile.read(io.BytesIO(data))[0], atol=1e-6)


@pytest.mark.parametrize("name", OUTPUT_FORMATS)
def test_other_formats_and_rates_can_be_asked_for(server, name):
    response = post(server, wav_bytes(noise(8000), 8000), format=name, output_sample_rate=48000)
    assert response.headers["content-type"] == OUTPUT_FORMATS[name]
    audio, rate = read_audio(io.BytesIO(response.content))
    assert (rate, audio.shape[1] // 1024) == (48000, pytest.approx(46, abs=1))


def test_a_file_with_no_samples_gives_an_empty_wav(server):
    assert soundfile.info(io.BytesIO(post(server, wav_bytes(np.zeros(0), 8000)).content)).frames == 0


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        ({"content": b"<html>"}, 415, "unsupported_file"),
        ({"content": wav_bytes(noise(9), 4000)}, 415, "unsupported_file"),
        ({"content": wav_bytes(noise(9), 8000)[:30]}, 422, "damaged_file"),
        ({"content": wav_bytes(np.array([0, np.nan]), 8000, "FLOAT")}, 422, "invalid_audio"),
        ({"content": wav_bytes(np.array([0, 1e30]), 8000, "FLOAT")}, 422, "invalid_audio"),
        ({"content": wav_bytes(noise(9), 8000), "pipeline": "filter", "lowpass_hz": 5000}, 400, "invalid_parameter"),
        ({"files": {"audio": b"x"}}, 400, "invalid_request"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "invalid_request"),
        (
            {"content": b"x" * 99, "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            400,
            "invalid_request",
        ),
        ({"content": b"x", "pipeline": "nothing"}, 404, "unknown_pipeline"),
        ({"content": b"x", "format": "exe"}, 400, "invalid_parameter"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_have_a_code_and_a_message(server, request_, status, code):
    response = post(server, **request_)
    assert (response.status_code, response.json()["code"]) == (status, code)
    assert response.json()["message"]


@pytest.mark.slow
def test_damaged_files_give_audio_or_a_refusal(server):
    rng, statuses = random.Random(0), set()
    for name in OUTPUT_FORMATS:
        whole = post(server, wav_bytes(noise(3000), 16000), format=name, pipeline="passthrough").content
        for _ in range(8):
            damaged = bytearray(whole[: rng.choice([len(whole), rng.randrange(len(whole))])])
            for _ in range(rng.randrange(6) if damaged else 0):
                damaged[rng.randrange(min(len(damaged), rng.choice([60, 9999])))] = rng.randrange(256)
            statuses.add(post(server, bytes(damaged), pipeline="passthrough").status_code)
    assert {200, 422} <= statuses <= {200, 413, 415, 422}


def test_pipelines_are_listed_with_their_parameters(server):
    listed = {entry["name"]: entry["params"]["properties"] for entry in httpx.get(f"{server.url}/v1/pipelines").json()}
    assert {"denoise", "denoise-classic", "filter", "passthrough"} <= set(listed)
    assert listed["denoise"]["attenuation_limit_db"]["live"]
    assert "live" not in listed["denoise"]["link_channels"]


def test_a_video_comes_back_whole_or_with_a_warning(server, tmp_path):
    make(f"{PICTURE} -i {NOISY_PATH} -t 1 -c:v mpeg4 {tmp_path}/in.mp4")
    content = (tmp_path / "in.mp4").read_bytes()
    whole = post(server, content, format="same", pipeline="passthrough")
    assert (whole.headers["content-type"], whole.headers["hopline-format"]) == ("video/mp4", "mp4")
    assert "hopline-warnings" not in whole.headers
    (warning,) = json.loads(post(server, content, pipeline="passthrough").headers["hopline-warnings"])
    assert (warning["code"], warning["at_seconds"], "picture" in warning["message"]) == ("left_out", None, True)
    refused = post(server, content, strict=True)
    assert (refused.status_code, refused.json()["code"]) == (422, "incomplete_result")


def test_without_a_format_even_a_compressed_wav_gives_pcm(server):
    content = wav_bytes(noise(800), 8000, "IMA_ADPCM")
    results = (post(server, content, **query).content for query in ({}, {"format": "wav"}))
    assert [soundfile.info(io.BytesIO(result)).subtype for result in results] == ["PCM_16", "IMA_ADPCM"]


def test_any_warnings_fit_one_header():
    many = [FileWarning("left_out", f"line\r\n{index} " + "é" * 99) for index in range(50)]
    (text,) = (headers := warning_headers(many)).values()
    assert text.isascii()
    assert text.isprintable()
    assert len(text) <= 3000
    *listed, last = read_warnings(headers)
    assert (listed, last.message) == (many[: len(listed)], f"{50 - len(listed)} more warnings are not listed")


def test_limits_are_met_before_the_work(tmp_path):
    soundfile.write(silence := tmp_path / "silence.flac", np.zeros(8000 * 60), 8000)
    (large := tmp_path / "large.wav").write_bytes(wav_bytes(noise(600_000), 8000))
    sent = []
    with running_server(api_keys="key", max_upload_bytes=1_000_000, max_result_bytes=500_000) as server:
        with pytest.raises(ResultTooLargeError, match="500000 bytes"):
            Client(server.url, api_key="key").process(silence, tmp_path / "out.wav")
        for key, code in {"wrong": "unauthorized", "key": "upload_too_large"}.items():
            with pytest.raises(ServerError) as raised:
                Client(server.url, api_key=key).process(
                    large, tmp_path / "out.wav", on_progress=lambda *n: sent.append(n)
                )
            assert (raised.value.code, sent) == (code, [])

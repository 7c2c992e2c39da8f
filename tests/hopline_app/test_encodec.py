"""EnCodec through a real server: the WebSocket, the Python client, the REST routes and the two commands."""

import asyncio
from unittest.mock import patch

import httpx
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from hopline_client import AsyncClient, Client
from tests.support.command import call_hopline
from tests.support.encodec import (
    as_wav,
    assert_nearly_same_codes,
    compress,
    decompress,
    ecdc,
    from_wav,
    narrow_models,
    speech,
)
from tests.support.server import running_server
from tests.support.sockets import open_socket, pieces

FORMATS = [("mono", 24000, 1), ("mono", 16000, 2), ("stereo", 48000, 2), ("stereo", 44100, 1)]


@pytest.fixture(scope="module")
def codecs():
    with running_server(pipelines=narrow_models().folder, max_upload_seconds=20) as server:
        yield server
        assert "Traceback" not in server.log


def over_socket(server, data, **query):
    with open_socket(server, encoding="f32le", **query) as socket:
        heard = socket.finish(*pieces(data, 1001))
    assert (heard.last["type"], heard.close_code) == ("done", 1000)
    return heard.audio, socket.ready["output_channels"]


def over_client(server, data, **query):
    with Client(server.url).stream(encoding="f32le", **query) as stream:
        return b"".join(stream.process(pieces(data, 4097))), stream.ready.output_channels


def assert_nearly_same_audio(audio, expected):
    """An encoder's near tie changes the audio for a few frames."""
    assert audio.shape == expected.shape
    assert np.isclose(audio, expected, atol=1e-4).mean() > 0.8


@pytest.mark.parametrize("transport", [over_socket, over_client])
@pytest.mark.parametrize(("name", "rate", "channels"), FORMATS)
def test_all_three_directions(codecs, transport, name, rate, channels):
    pipeline, audio = getattr(narrow_models(), name), speech(rate * 5 // 4 + 7, rate, channels)
    options = {"channels": channels, "bandwidth": 12}

    def served(signal, direction, dtype):
        data, width = transport(
            codecs, signal.T.tobytes(), pipeline=name, sample_rate=rate, direction=direction, **options
        )
        return np.frombuffer(data, dtype).reshape(-1, width).T

    codes, expected = served(audio, "encode", "<u2"), pipeline.process(audio, rate, direction="encode", **options)
    assert_nearly_same_codes(*(c[:-3] if name == "stereo" else c for c in (codes, expected)))
    decoded = np.atleast_2d(pipeline.process(codes, rate, direction="decode", **options))
    assert_allclose(served(codes, "decode", "<f4"), decoded, atol=1e-4)
    assert_nearly_same_audio(served(audio, "roundtrip", "<f4"), decoded[:, : audio.shape[1]])


def test_ready_states_the_format_of_codes(codecs):
    with open_socket(codecs, pipeline="mono", sample_rate=24000, direction="encode") as socket:
        assert socket.ready.items() >= {"output_encoding": "codes", "output_channels": 8, "align_samples": 320}.items()
    with open_socket(codecs, pipeline="stereo", sample_rate=48000, channels=2, direction="decode") as socket:
        expected = {"encoding": "codes", "channels": 7, "output_encoding": "s16le", "output_channels": 2}
        assert socket.ready.items() >= (expected | {"align_samples": 150, "align_output_samples": 47520}).items()


async def test_a_bad_code_ends_only_its_own_stream(codecs):
    mono, client = narrow_models().mono, AsyncClient(codecs.url)
    inputs = [mono.process(speech(9000, seed=seed), 24000, direction="encode") for seed in range(4)]
    inputs[0][3, 20] = 1024

    async def decode(codes):
        async with client.stream(24000, pipeline="mono", direction="decode", output_encoding="f32le") as stream:
            return b"".join([audio async for audio in stream.process(np.array_split(codes.T, 9))])

    failure, *results = await asyncio.gather(*map(decode, inputs), return_exceptions=True)
    assert (failure.code, "got 1024" in str(failure)) == ("invalid_audio", True)
    for codes, result in zip(inputs[1:], results, strict=True):
        assert_allclose(np.frombuffer(result, "<f4"), mono.process(codes, 24000, direction="decode"), atol=1e-4)


@pytest.mark.parametrize(("name", "rate"), [("mono", 24000), ("stereo", 48000)])
@pytest.mark.slow
def test_the_client_carries_a_decoder_across_a_restart(name, rate):
    pipeline, folder = getattr(narrow_models(), name), narrow_models().folder
    codes = pipeline.process(speech(5 * rate, rate), rate, direction="encode")
    earlier, later = np.array_split(codes.T, [codes.shape[1] * 3 // 4])
    query = {"pipeline": name, "direction": "decode", "output_encoding": "f32le"}
    with running_server(pipelines=folder) as first, Client(first.url, retry_s=120).stream(rate, **query) as stream:
        stream.send(earlier)
        data = b""
        while len(data) < 4 * 2.9 * rate:
            data += stream.receive()
        first.process.kill()
        first.process.wait()
        with running_server(port=first.port, pipelines=folder):
            data += b"".join(stream.process([later]))
        assert stream.reconnections == 1
    assert_allclose(
        np.frombuffer(data, "<f4"), pipeline.process(codes, rate, channels=1, direction="decode"), atol=1e-4
    )


def post(server, route, body, **query):
    return httpx.post(f"{server.url}/v1/{route}", params=query, content=body, timeout=120)


def assert_nearly_same_file(file, expected):
    assert len(file) == len(expected)
    assert np.mean(np.frombuffer(file, np.uint8) == np.frombuffer(expected, np.uint8)) > 0.95


@pytest.mark.parametrize(("name", "rate", "channels"), FORMATS)
def test_the_routes_compress_and_decompress(codecs, name, rate, channels):
    pipeline, audio = getattr(narrow_models(), name), speech(rate * 9 // 4, rate, channels)
    response = post(codecs, "compress", as_wav(audio, rate), pipeline=name, bandwidth=3)
    assert (response.status_code, response.headers["content-type"]) == (200, "application/x-ecdc")
    assert_nearly_same_file(file := response.content, compress(pipeline, audio, rate, 3))

    query = {"sample_format": "f32", "output_sample_rate": rate}
    response = httpx.post(f"{codecs.url}/v1/decompress", params=query, files={"file": file}, timeout=120)
    assert_allclose(from_wav(response.content), decompress(pipeline, file, output_sample_rate=rate), atol=1e-4)


@pytest.mark.parametrize(
    ("route", "body", "query", "status", "message"),
    [
        ("compress", b"", {}, 400, "choose from mono, stereo"),
        ("compress", b"", {"pipeline": "denoise"}, 400, "denoise does not"),
        ("compress", b"", {"pipeline": "mono", "bandwidth": 5}, 400, "one of 1.5, 3"),
        ("compress", b"", {"pipeline": "mono", "bandwith": 6}, 400, "bandwith"),
        ("compress", b"not audio" * 9, {"pipeline": "mono"}, 415, ""),
        ("decompress", ecdc(), {"pipeline": "stereo"}, 400, "runs encodec_24khz"),
        ("decompress", ecdc(), {"output_sample_rate": 0}, 400, "output_sample_rate"),
        ("decompress", ecdc(lm=True), {}, 415, "entropy-coded"),
        ("decompress", ecdc(bytes(9), al=320), {}, 422, "cut off"),
        ("decompress", ecdc(al=10**15), {}, 422, "header is wrong"),
        ("decompress", ecdc(bytes(21 * 750), al=21 * 24000), {}, 413, "limit of 20 seconds"),
        ("decompress", ecdc(b"\xff" * 14, al=1, m="encodec_48khz"), {}, 422, "scale"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_routes_refuse_clearly(codecs, route, body, query, status, message):
    response = post(codecs, route, body, **query)
    assert response.status_code == status
    assert message in response.json()["message"]


def test_a_server_without_a_codec_says_how_to_add_one(server):
    response = post(server, "compress", b"")
    assert (response.status_code, 'kind = "encodec"' in response.json()["message"]) == (404, True)


def hopline(folder, *args):
    offline = {"HF_HUB_OFFLINE": True, "HF_HUB_CACHE": str(folder)}
    with patch.multiple("huggingface_hub.constants", **offline):
        return call_hopline(*args, cwd=folder, text=True)


@pytest.mark.parametrize("place", ["model", "folder", "server"])
def test_the_commands_compress_and_decompress(codecs, tmp_path, place):
    models, audio = narrow_models(), speech(20000, 16000, 2)
    where, which = {
        "model": (["--model", models.folder / "mono"], []),
        "folder": (["--pipelines", models.folder], ["--pipeline", "mono"]),
        "server": (["--server", codecs.url], ["--pipeline", "mono"]),
    }[place]
    (tmp_path / "in.wav").write_bytes(as_wav(audio, 16000))
    result = hopline(tmp_path, "compress", "in.wav", "out.ecdc", "--bandwidth", 1.5, *where, *which)
    assert (result.returncode, result.stderr) == (0, "")
    assert_nearly_same_file(file := (tmp_path / "out.ecdc").read_bytes(), compress(models.mono, audio, 16000, 1.5))

    result = hopline(tmp_path, "decompress", "out.ecdc", "out.flac", *where)
    assert (result.returncode, result.stderr) == (0, "")
    decoded, rate = soundfile.read(tmp_path / "out.flac")
    assert (rate, soundfile.info(tmp_path / "out.flac").format) == (24000, "FLAC")
    assert_allclose(decoded, decompress(models.mono, file)[0].clip(-1, 1), atol=2e-4)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["compress", "in.wav", "in.wav"], "must end in .ecdc"),
        (["compress", "in.wav", "out.ecdc"], "Hugging Face gave no facebook/encodec_24khz"),
        (["decompress", "cut.ecdc", "in.wav"], "cut off"),
    ],
)
def test_a_command_that_fails_says_one_line_and_writes_nothing(tmp_path, args, message):
    files = {"in.wav": as_wav(speech(100), 24000), "cut.ecdc": ecdc(bytes(9), al=320)}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    result = hopline(tmp_path, *args)
    [line] = result.stderr.splitlines()
    assert result.returncode
    assert message in line
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == files

"""The `.ecdc` container."""

import io
import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hopline_app.routes.conversion import choose_codec
from hopline_dsp import load
from hopline_dsp.errors import (
    AudioFileError,
    DamagedFileError,
    ParameterError,
    TooLongError,
    UnknownPipelineError,
    UnsupportedFileError,
)
from hopline_dsp.models.codecs.encodec.ecdc import Header, pack_bits, read_frames, unpack_bits
from tests.support.encodec import compress, decompress, ecdc, narrow_models, speech


def test_bit_packing_equals_metas(test_data):
    for case in json.loads((test_data / "reference/vectors/bit_pack.json").read_text()):
        values, bits = np.array(case["inputs"]["values"], int), case["params"]["bits"]
        assert list(pack_bits(values, bits)) == case["expected"]
        assert_array_equal(unpack_bits(bytes(case["expected"]), bits, len(values)), values)


def test_a_file_written_by_hand_is_read():
    file = io.BytesIO(ecdc(bytes.fromhex("0108f03f"), al=320, nc=3))
    [frames] = read_frames(file, Header.read(file))
    assert frames.tolist() == [[1], [2], [1023]]


def test_a_file_is_the_header_and_the_codes_frame_by_frame():
    mono, audio = narrow_models().mono, speech(3000)
    codes = mono.process(audio, 24000, direction="encode", bandwidth=1.5)
    bits = sum(int(code) << 10 * index for index, code in enumerate(codes.T.ravel()))
    assert compress(mono, audio, 24000, 1.5) == ecdc(bits.to_bytes(25, "little"), al=3000, nc=2)


@pytest.mark.parametrize(
    ("model", "samples"),
    [*(("mono", n) for n in (0, 1, 2561, 70001)), *(("stereo", n) for n in (0, 1, 47520, 47620, 47700, 48000, 95140))],
)
def test_a_file_gives_what_the_round_trip_does(model, samples):
    pipeline = getattr(narrow_models(), model)
    rate = pipeline.model_rate
    audio = speech(samples, rate, pipeline.geometry.channels)
    result = decompress(pipeline, compress(pipeline, audio, rate, 3))
    assert result.shape == audio.shape
    assert_allclose(result, pipeline.process(audio, rate, bandwidth=3), atol=1e-4)


@pytest.mark.parametrize("model", ["mono", "stereo"])
@pytest.mark.parametrize(("rate", "samples"), [(8000, 320), (44100, 588), (44100, 589), (96000, 1281), (22050, 21830)])
def test_other_rates_are_resampled_in_and_out(model, rate, samples):
    pipeline = getattr(narrow_models(), model)
    file = compress(pipeline, speech(samples, rate), rate)
    length = int(np.ceil(samples * pipeline.model_rate / rate))
    assert decompress(pipeline, file).shape == (pipeline.geometry.channels, length)
    assert decompress(pipeline, file, output_sample_rate=16000).shape[1] == round(length * 16000 / pipeline.model_rate)


def test_channels_are_made_to_fit_the_model():
    models, audio = narrow_models(), speech(2000, channels=3)
    assert compress(models.mono, audio, 24000) == compress(models.mono, audio.mean(0, keepdims=True), 24000)
    assert compress(models.stereo, audio[:1], 48000) == compress(models.stereo, audio[[0, 0]], 48000)
    with pytest.raises(UnsupportedFileError, match="mono or stereo, not 3 channels"):
        compress(models.stereo, audio, 48000)


@pytest.mark.parametrize(
    ("file", "error", "message"),
    [
        (b"", UnsupportedFileError, "not an .ecdc file"),
        (b"RIFF....WAVE", UnsupportedFileError, "not an .ecdc file"),
        (b"ECDC\x01\0\0\0\0", UnsupportedFileError, "version 1"),
        (b"ECDC\0\xff\xff\xff\xff{}", DamagedFileError, "claims to be 4294967295 bytes"),
        (b"ECDC\0\0\0\0\x02[]", DamagedFileError, "header is broken"),
        (b"ECDC\0\0\0\x10\0" + b"[" * 4096, DamagedFileError, "header is broken"),
        (ecdc(lm=True), UnsupportedFileError, "entropy-coded"),
        (ecdc(m="opus"), UnsupportedFileError, "model 'opus'"),
        (ecdc(al=-1), DamagedFileError, "al: should be greater"),
        (ecdc(al=1.5), DamagedFileError, "al: should be a valid integer"),
        (ecdc(nc=0), DamagedFileError, "nc: should be greater"),
        (ecdc(nc=33), DamagedFileError, "33 codebooks"),
        (ecdc(nc=17, m="encodec_48khz"), DamagedFileError, "17 codebooks"),
        (ecdc(al=10**18), DamagedFileError, "cut off, or its header is wrong"),
        (ecdc(al=10**400, m="encodec_48khz"), DamagedFileError, "cut off, or its header is wrong"),
        (ecdc(bytes(11), al=320), DamagedFileError, "goes on past its end"),
        (ecdc(struct.pack("!f", np.nan) + bytes(10), al=1, m="encodec_48khz"), DamagedFileError, "scale of nan"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(file, error, message):
    with pytest.raises(error, match=message):
        decompress(narrow_models().stereo, file)


def test_a_file_cut_off_anywhere_is_refused():
    file = compress(narrow_models().stereo, speech(48100, 48000, 2), 48000, 3)
    for length in range(4, len(file)):
        with pytest.raises(DamagedFileError, match="cut off"):
            Header.read(io.BytesIO(file[:length]))


@given(st.integers(0, 79), st.integers(0, 255))
def test_a_damaged_byte_gives_a_refusal_or_the_frames_that_the_header_states(position, value):
    data = bytearray(ecdc(struct.pack("!f", 1) + bytes(20), al=640, m="encodec_48khz"))
    data[position] = value
    try:
        header = Header.read(file := io.BytesIO(data))
        [frames] = read_frames(file, header)
    except AudioFileError:
        return
    assert frames.shape == (11, 2)


def test_the_limit_on_length_holds():
    with pytest.raises(TooLongError, match="limit of 1 seconds"):
        Header.read(io.BytesIO(ecdc(bytes(760), al=24001)), max_seconds=1)


def test_a_pipeline_is_chosen_only_if_there_is_no_doubt():
    models = narrow_models()
    pipelines = {"filter": load("filter"), "mono": models.mono, "stereo": models.stereo}
    assert choose_codec(pipelines, None, "encodec_48khz") is choose_codec(pipelines, "stereo") is models.stereo
    with pytest.raises(ParameterError, match="choose from mono, stereo"):
        choose_codec(pipelines, None)
    for name in ("filter", "mono"):
        with pytest.raises(ParameterError, match=f"runs encodec_48khz, and {name} does not"):
            choose_codec(pipelines, name, "encodec_48khz")
    with pytest.raises(UnknownPipelineError, match='kind = "encodec"'):
        choose_codec({"filter": pipelines["filter"]}, None)

import io

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal

from hopline_dsp.errors import InvalidAudioError, ParameterError
from hopline_dsp.pcm import Encoding, decode, encode

EVERY_INT16 = np.arange(-32768, 32768).astype("<i2")
G711 = [(Encoding.mulaw, "ULAW"), (Encoding.alaw, "ALAW")]


def test_names_and_widths():
    assert Encoding("linear16") is Encoding("pcm_s16le") is Encoding("S16LE") is Encoding.s16le
    assert Encoding("ulaw") is Encoding("pcm_mulaw") is Encoding("PCMU") is Encoding.mulaw
    assert {encoding: encoding.width for encoding in Encoding} == {"s16le": 2, "f32le": 4, "mulaw": 1, "alaw": 1}


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ParameterError, match="s16le, f32le, mulaw, alaw, got 'opus'"):
        Encoding("opus")


def test_every_16_bit_sample_comes_back_bit_for_bit():
    samples = decode(EVERY_INT16.tobytes(), Encoding.s16le)
    assert_array_equal(samples, (EVERY_INT16 / 32768).astype(np.float32), strict=True)
    assert_array_equal(encode(samples, Encoding.s16le), EVERY_INT16, strict=True)


def test_16_bit_rounds_to_nearest():
    samples = np.float32([0.4, 0.6, -0.4, -0.6, 100.7]) / 32768
    assert encode(samples, Encoding.s16le).tolist() == [0, 1, 0, -1, 101]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("encoding", "top", "bottom"), [("s16le", 32767, -32768), ("mulaw", 0x80, 0x00), ("alaw", 0xAA, 0x2A)]
)
def test_overload_clips(encoding, top, bottom):
    loud = np.float32([1, 1.5, 3e38, -1, -1.5, -3e38])
    assert encode(loud, Encoding(encoding)).tolist() == [top] * 3 + [bottom] * 3


def test_floats_keep_their_headroom():
    wire = encode(np.float32([1.5, -2]), Encoding.f32le).tobytes()
    assert wire == bytes.fromhex("0000c03f 000000c0")
    assert decode(wire, Encoding.f32le).tolist() == [1.5, -2]


@pytest.mark.parametrize(("encoding", "subtype"), G711)
def test_g711_decodes_as_libsndfile_does(encoding, subtype):
    codes = bytes(range(256))
    expected, _ = soundfile.read(
        io.BytesIO(codes), dtype="float32", format="RAW", subtype=subtype, samplerate=8000, channels=1
    )
    assert_array_equal(decode(codes, encoding), expected, strict=True)


@pytest.mark.parametrize(("encoding", "subtype"), G711)
def test_g711_encodes_as_libsndfile_does(encoding, subtype):
    linear = EVERY_INT16[1:]
    if encoding is Encoding.alaw:
        # Exactly on a negative decision level either neighbour is right, and codecs differ.
        linear = linear[(linear >= 0) | (linear % 16 != 0)]
    expected = io.BytesIO()
    soundfile.write(expected, linear, 8000, format="RAW", subtype=subtype)
    assert encode(linear / np.float32(32768), encoding).tobytes() == expected.getvalue()


@pytest.mark.parametrize("encoding", Encoding)
def test_a_transposed_batch_is_encoded_row_by_row_and_left_untouched(encoding):
    batch = np.random.default_rng(0).uniform(-1.2, 1.2, (5, 3)).astype(np.float32).T
    before = batch.copy()
    wire = encode(batch, encoding)
    assert (wire.shape, wire.itemsize, wire.flags.c_contiguous) == ((3, 5), encoding.width, True)
    assert wire[1].tobytes() == encode(batch[1], encoding).tobytes()
    assert_array_equal(batch, before)


@pytest.mark.parametrize("encoding", Encoding)
def test_decoding_lets_go_of_the_buffer(encoding):
    buffer = bytearray(8)
    samples = decode(buffer, encoding)
    buffer.clear()  # Raises while an array still points into it.
    assert len(samples) == 8 // encoding.width
    assert len(decode(buffer, encoding)) == 0


def test_a_partial_sample_is_an_error():
    with pytest.raises(InvalidAudioError, match="3 bytes"):
        decode(b"abc", Encoding.s16le)

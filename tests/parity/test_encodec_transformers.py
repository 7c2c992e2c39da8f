"""The real architectures, with seeded weights, against transformers' whole-file results."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from transformers import EncodecConfig, EncodecModel

import hopline_dsp
from tests.support.encodec import MONO, NARROW, STEREO, in_pieces, segments_of, speech, write_model

TOLERANCE = 1e-4
NEAR_TIE = 1e-4  # of the distance to the nearest entry


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def both(folder, config):
    ours = hopline_dsp.load(write_model(folder, "model", config))
    theirs = EncodecModel(EncodecConfig.from_json_file(folder / "model/config.json"))
    tensors = {name: torch.from_numpy(value) for name, value in load_file(folder / "model/model.safetensors").items()}
    missing, unexpected = theirs.load_state_dict(tensors, strict=False)
    assert not unexpected
    assert {name.rpartition(".")[2] for name in missing} == {"inited", "cluster_size", "embed_avg"}
    return ours, theirs.eval()


@pytest.fixture(scope="module")
def mono(tmp_path_factory):
    return both(tmp_path_factory.mktemp("mono"), MONO)


@pytest.fixture(scope="module")
def stereo(tmp_path_factory):
    return both(tmp_path_factory.mktemp("stereo"), STEREO)


def assert_same_codes(ours, theirs, model, audio):
    """Each frame that differs must first do so between two entries that are all but equally near. It is printed."""
    assert ours.shape == theirs.shape
    if not (frames := np.flatnonzero((ours != theirs).any(axis=0))).size:
        return
    assert len(frames) <= 1 + ours.shape[1] // 20
    latent = model.encoder(torch.from_numpy(audio[None]))[0].double().numpy()
    books = [layer.codebook.embed.double().numpy() for layer in model.quantizer.layers]
    for frame in frames:
        book = np.argmax(ours[:, frame] != theirs[:, frame])
        residual = latent[:, frame] - sum(books[index][theirs[index, frame]] for index in range(book))
        a, b = (np.square(residual - books[book][codes[book, frame]]).sum() for codes in (ours, theirs))
        assert abs(a - b) <= NEAR_TIE * min(a, b)
        print(f"near tie in frame {frame}, codebook {book}: {a:.9g} against {b:.9g}")


def their_codes(model, audio, bandwidth):
    return model.encode(torch.from_numpy(audio[None]), bandwidth=bandwidth).audio_codes[0, 0].numpy()


def their_audio(model, codes):
    return model.decode(torch.from_numpy(codes.astype(np.int64))[None, None], [None]).audio_values[0, 0].numpy()


def check_continuous(models, samples, bandwidth):
    (ours, theirs), audio = models, speech(samples, seed=samples)
    rate, expected = ours.model_rate, their_codes(theirs, audio, bandwidth)
    codes = in_pieces(ours.stream(rate, direction="encode", bandwidth=bandwidth), audio, samples)
    assert_same_codes(codes, expected, theirs, audio)
    decoded = in_pieces(ours.stream(rate, direction="decode", bandwidth=bandwidth), expected, samples, longest=12)
    assert_allclose(decoded, their_audio(theirs, expected), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("bandwidth", MONO["target_bandwidths"])
def test_24khz_at_every_bandwidth(mono, bandwidth):
    check_continuous(mono, 24077 + int(100 * bandwidth), bandwidth)


@pytest.mark.parametrize("samples", [1, 2, 6, 7, 319, 320, 321, 1919, 1921, 2239, 2240, 2241, 7681])
def test_24khz_at_awkward_lengths(mono, samples):
    check_continuous(mono, samples, 6.0)


def test_24khz_round_trip_of_a_whole_file(mono):
    (ours, theirs), audio = mono, speech(60001)
    codes = ours.process(audio, 24000, direction="encode")
    assert_same_codes(codes, their_codes(theirs, audio, 6.0), theirs, audio)
    assert_allclose(ours.process(audio[0], 24000), their_audio(theirs, codes)[:60001], rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(
    "changes",
    [
        {
            "use_causal_conv": False,
            "use_conv_shortcut": False,
            "upsampling_ratios": [8, 5, 4, 4],
            "sampling_rate": 32000,
        },
        {"num_residual_layers": 2, "pad_mode": "constant", "trim_right_ratio": 0.5},
    ],
)
def test_other_continuous_configurations(tmp_path, changes):
    check_continuous(both(tmp_path, MONO | NARROW | changes), 20011, 3.0)


@pytest.mark.parametrize(("samples", "bandwidth"), [(1, 3.0), (5000, 24.0), (48000, 12.0), (60000, 6.0)])
def test_48khz(stereo, samples, bandwidth):
    (ours, theirs), audio = stereo, speech(samples, 48000, 2)
    options = {"channels": 2, "bandwidth": bandwidth}
    frames = in_pieces(ours.stream(48000, direction="encode", **options), audio, longest=20000)
    expected = theirs.encode(torch.from_numpy(audio[None]), bandwidth=bandwidth)
    segments = segments_of(frames)
    assert len(segments) == len(expected.audio_codes)
    for index, (codes, scale) in enumerate(segments):
        assert scale == pytest.approx(expected.audio_scales[index].item(), rel=1e-5)
        piece, wanted = (
            audio[:, index * 47520 :][:, :48000] / scale,
            expected.audio_codes[index, 0, :, : codes.shape[1]],
        )
        assert_same_codes(codes, wanted.numpy(), theirs, piece)
        wanted[:] = torch.from_numpy(codes)  # so that both decode the same codes
    decoded = in_pieces(ours.stream(48000, direction="decode", **options), frames, longest=100)
    reference = theirs.decode(
        expected.audio_codes, expected.audio_scales, last_frame_pad_length=expected.last_frame_pad_length
    )
    assert_allclose(decoded, reference.audio_values[0, :, :samples], rtol=0, atol=TOLERANCE)


def test_a_folder_that_transformers_saved_loads(mono, tmp_path):
    (ours, theirs), audio = mono, speech(5000)
    theirs.save_pretrained(tmp_path / "saved")
    (path := tmp_path / "saved.toml").write_text('kind = "encodec"\nmodel = "saved"')
    assert_array_equal(hopline_dsp.load(path).process(audio, 24000), ours.process(audio, 24000))


def test_the_comparison_can_fail(mono):
    (ours, theirs), audio = mono, speech(9600)
    codes = their_codes(theirs, audio, 6.0)
    assert len(np.unique(codes)) > codes.size / 2

    in_chunks = np.hstack([ours.process(half, 24000, direction="encode") for half in np.hsplit(audio, 2)])
    one_wrong = codes.copy()
    one_wrong[7, 20] ^= 1
    for wrong in (in_chunks, one_wrong, ours.process(0 * audio, 24000, direction="encode")):
        with pytest.raises(AssertionError):
            assert_same_codes(wrong, codes, theirs, audio)

    for wrong in (
        np.hstack([ours.process(half, 24000, direction="decode") for half in np.hsplit(codes, 2)]),
        ours.process(codes[:4], 24000, direction="decode", bandwidth=3),
        ours.process(one_wrong, 24000, direction="decode"),
    ):
        assert np.abs(wrong - their_audio(theirs, codes)).max() > 100 * TOLERANCE

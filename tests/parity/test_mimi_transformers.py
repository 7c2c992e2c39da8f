"""Mimi against transformers' `MimiModel`: the published weights on real speech, and a narrow model."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from hopline_dsp import load
from hopline_dsp.models.published.pull import pull
from tests.support.downloads import file_server
from tests.support.encodec import in_pieces, speech
from tests.support.mimi import CODEBOOKS, CONFIG, real_speech, write_mimi
from tests.support.speech import snr


def compare(ours, theirs, audio, codebooks):
    """The share of equal codes, and the agreement in dB of audio from the same codes. Our input is cut at random."""
    with torch.inference_mode():
        codes = theirs.encode(torch.from_numpy(audio)[None], num_quantizers=codebooks).audio_codes
        decoded, codes = theirs.decode(codes).audio_values[0, 0].numpy(), codes[0].numpy()
    our_codes = in_pieces(ours.stream(24000, direction="encode", codebooks=codebooks), audio, longest=20000)
    our_audio = in_pieces(ours.stream(24000, direction="decode", codebooks=codebooks), codes, longest=10)
    assert (our_codes.shape, our_audio.shape) == (codes.shape, decoded.shape)
    return (our_codes == codes).mean(), snr(decoded, our_audio)


def test_the_published_weights_as_pulled(test_data, tmp_path):
    names = ["config.json", "model.safetensors"]
    snapshot = snapshot_download("kyutai/mimi", allow_patterns=names)
    with file_server({f"/mimi/{name}": Path(snapshot, name).read_bytes() for name in names}) as mirror:
        pull("mimi", tmp_path, mirror.url, lambda done, total: None)
    theirs = transformers.MimiModel.from_pretrained(snapshot)
    equal, agreement = compare(load("mimi", tmp_path), theirs, real_speech(test_data, 21.03), 32)
    print(f"{equal:.2%} of the codes are equal, and the audio agrees within {agreement:.0f} dB")
    assert equal >= 0.98
    assert agreement >= 60


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    path = write_mimi(tmp_path_factory.mktemp("mimi"))
    return load(path), path.with_name("mimi")


@pytest.mark.parametrize("codebooks", [1, 8, CODEBOOKS])
@pytest.mark.parametrize("samples", [1, 960, 961, 1920, 1921, 2881, 60001])
def test_a_narrow_model(narrow, samples, codebooks):
    ours, folder = narrow
    equal, agreement = compare(ours, transformers.MimiModel.from_pretrained(folder), speech(samples), codebooks)
    assert equal >= 0.98
    assert agreement >= 80


@pytest.mark.parametrize("changes", [{"sliding_window": 8}, {"rope_parameters": {"rope_theta": 200.0}}], ids=str)
def test_a_slightly_different_attention_fails_the_comparison(narrow, changes, tmp_path):
    write_mimi(tmp_path)
    (tmp_path / "mimi/config.json").write_text(json.dumps(CONFIG | changes))
    theirs = transformers.MimiModel.from_pretrained(narrow[1])
    equal, agreement = compare(load("mimi", tmp_path), theirs, speech(60001), 8)
    assert equal < 0.98
    assert agreement < 60

"""`.ecdc` files against Meta's `encodec` package, in both directions, with the same seeded weights on both sides."""

import io
import re
import sys
from types import ModuleType
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import load_file

import hopline_dsp
from hopline_dsp.errors import UnsupportedFileError
from tests.support.encodec import MONO, STEREO, compress, decompress, speech, write_model

# The package imports torchaudio for its command line, which is not used here.
sys.modules["torchaudio"] = ModuleType("torchaudio")
import encodec  # noqa: E402
from encodec.compress import MODELS  # noqa: E402

del sys.modules["torchaudio"]

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")


def metas_name(name, model):
    name = re.sub(r"^(..coder)\.layers", r"\1.model", name)
    name = re.sub(r"^quantizer\.(layers\.\d+)\.codebook", r"quantizer.vq.\1._codebook", name)
    layer, part, tensor = name.rsplit(".", 2)
    if part not in ("conv", "norm"):
        return name
    inner = "convtr" if hasattr(model.get_submodule(layer), "convtr") else "conv"
    return f"{layer}.{inner}.{inner if part == 'conv' else part}.{tensor}"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, pairs = tmp_path_factory.mktemp("models"), {}
    for name, config in {"encodec_24khz": MONO, "encodec_48khz": STEREO}.items():
        ours, theirs = hopline_dsp.load(write_model(folder, name, config)), MODELS[name](pretrained=False)
        tensors = load_file(folder / name / "model.safetensors")
        missing, unexpected = theirs.load_state_dict({metas_name(k, theirs): v for k, v in tensors.items()}, False)
        assert not unexpected
        assert {key.rpartition(".")[2] for key in missing} == {"inited", "cluster_size", "embed_avg"}
        for layer in theirs.quantizer.vq.layers:
            layer._codebook.inited.fill_(True)
        theirs.name, pairs[ours.model_rate] = name, (ours, theirs)
    # Its reader would otherwise download the published weights.
    with mock.patch.dict(MODELS, {theirs.name: lambda model=theirs: model for _, theirs in pairs.values()}):
        yield pairs


@pytest.mark.parametrize(
    ("rate", "samples", "bandwidth"),
    [
        (24000, 1, 1.5),
        (24000, 4477, 3.0),
        (24000, 50001, 6.0),
        (24000, 3333, 24.0),
        (48000, 700, 24.0),
        (48000, 47620, 3.0),  # the first segment is short, and yet not the last
        (48000, 47900, 12.0),
        (48000, 95140, 6.0),  # 150, 149 and 1 frames
    ],
)
def test_each_reads_what_the_other_writes(models, rate, samples, bandwidth):
    ours, theirs = models[rate]
    audio = speech(samples, rate, theirs.channels)
    theirs.set_target_bandwidth(bandwidth)
    our_file, their_file = compress(ours, audio, rate, bandwidth), encodec.compress(theirs, torch.from_numpy(audio))

    assert len(our_file) == len(their_file)
    assert our_file.partition(b"}")[0] == their_file.partition(b"}")[0]
    # A scale may differ in its last bits, and a near tie changes the rest of its frame.
    assert np.mean(np.frombuffer(our_file, np.uint8) != np.frombuffer(their_file, np.uint8)) < 0.02
    for file in {our_file, their_file}:
        expected, their_rate = encodec.decompress(file)
        assert (expected.shape, their_rate) == (audio.shape, rate)
        assert_allclose(decompress(ours, file), expected, rtol=0, atol=1e-4)


def test_a_number_of_codebooks_between_the_bandwidths(models):
    ours, theirs = models[24000]
    theirs.bandwidth = 2.25
    file = encodec.compress(theirs, torch.from_numpy(speech(5000)))
    assert b'"nc": 3' in file
    assert_allclose(decompress(ours, file), encodec.decompress(file)[0], rtol=0, atol=1e-4)


def test_the_comparison_can_fail(models):
    ours, _ = models[24000]
    file = compress(ours, speech(5000), 24000)
    flipped = file[:-50] + bytes([file[-50] ^ 1]) + file[-49:]
    assert np.abs(decompress(ours, flipped) - encodec.decompress(file)[0].numpy()).max() > 1e-2


def test_an_entropy_coded_header_is_refused(models):
    encodec.binary.write_ecdc_header(file := io.BytesIO(), {"m": "encodec_24khz", "al": 1, "nc": 2, "lm": True})
    with pytest.raises(UnsupportedFileError, match="entropy-coded"):
        decompress(models[24000][0], file.getvalue())

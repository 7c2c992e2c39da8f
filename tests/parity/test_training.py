"""The training recipe, and the NumPy network against the PyTorch one that it was trained as."""

import json
import subprocess
import sys
from importlib.resources import files

import numpy as np
import soundfile
import torch
from numpy.testing import assert_allclose
from safetensors.torch import load_file

from hopline_dsp import load
from tests.support.speech import clean_speech, noise, noisy_speech
from training.model import Denoiser, _Mix
from training.scoring import streamed
from training.validation import denoise


def test_streamed_inference_equals_pytorch():
    model = Denoiser()
    model.load_state_dict(load_file(str(files("hopline_dsp.denoise") / "weights.safetensors")))
    ours = streamed(load("denoise"), attenuation_limit_db=100)(noisy_speech(), 16000)
    assert_allclose(ours, denoise(model, noisy_speech()), atol=1e-4)
    assert abs(ours - denoise(Denoiser(), noisy_speech())).max() > 0.01


def test_the_tiled_product_has_the_gradients_of_a_plain_one():
    weight, planes = (torch.from_numpy(noise(*shape)).requires_grad_() for shape in ((3, 5), (5, 2, 12, 64)))
    tiled, plain = _Mix.apply(weight, planes), torch.tensordot(weight, planes, dims=1)
    gradients = (torch.autograd.grad(product.square().sum(), (weight, planes)) for product in (tiled, plain))
    torch.testing.assert_close(*gradients)


def test_one_command_trains_from_any_folders_and_resumes(tmp_path):
    for folder, make in (
        ("speech", lambda seed: np.roll(clean_speech(22050), seed)),
        ("noise", lambda seed: noise(9999, 2, seed=seed)),
    ):
        (tmp_path / folder / "nested").mkdir(parents=True)
        for seed in range(3):
            soundfile.write(tmp_path / folder / "nested" / f"{seed}.wav", make(seed), 22050)

    def train(steps):
        options = f"--speech speech --noise noise --out run --rows 4 --validation-scenes 4 --steps {steps}".split()
        command = [sys.executable, "-m", "training.train", *options]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.splitlines()

    early = json.loads(train(2)[-1])
    resumed, report = train(60)
    assert resumed == "Resuming after step 2"
    assert json.loads(report)["snr"] > early["snr"] + 1
    Denoiser().load_state_dict(load_file(tmp_path / "run/step-60.safetensors"))

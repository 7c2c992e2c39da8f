"""The training recipe, and the NumPy network against the PyTorch one that it was trained as."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from hopline_dsp import load
from hopline_dsp.speech.denoise.network import Network
from hopline_dsp.speech.denoise.weights import read_bundled
from tests.support.sounds import room
from tests.support.speech import clean_speech, level_db, noise, noisy_speech
from training.corpus import Corpus, load_corpus
from training.network.model import Denoiser
from training.network.widening import load_widened
from training.recipes import DENOISE, ISOLATE
from training.scenes.batches import Transform
from training.scenes.mixing import SceneMaker
from training.scoring import streamed
from training.sounds.banks import Sounds


@torch.no_grad()
def in_pytorch(model, audio):
    """A second at a time, with the memory carried along as training carries it."""
    transform, memory = Transform(), model.start(1)
    chunks = transform.analyse(torch.tensor(audio[None, :48000])).split(100, dim=1)
    return transform.synthesise(torch.cat([model(chunk, memory).spectrum for chunk in chunks], dim=1))[0].numpy()


@pytest.mark.parametrize("name", ["denoise", "isolate"])
def test_streamed_inference_equals_pytorch(name):
    model = Denoiser()
    load_widened(model, read_bundled(name))
    theirs = in_pytorch(model, noisy_speech())
    ours = streamed(load(name), attenuation_limit_db=100, keep_key_tones=False)(noisy_speech(), 16000)[: len(theirs)]
    assert_allclose(ours, theirs, atol=1e-4)
    assert abs(ours - in_pytorch(Denoiser(), noisy_speech())).max() > 0.01


def test_only_denoise_is_taught_to_keep_the_other_voice():
    sounds = Sounds(Corpus([clean_speech()], [noise(9999)], [room()], []), variety=0.005)
    kept_db = []
    for keeps_others in (DENOISE.keeps_others, ISOLATE.keeps_others):
        torch.manual_seed(0)
        recipe = replace(ISOLATE, keeps_others=keeps_others, other_voice=1, far_in_a_room=0, unbroken_speech=0)
        scenes = SceneMaker(sounds, recipe, rows=8, frames=2000).make()
        kept_db.append((scenes.kept / scenes.level[:, -1:]).reshape(8, 40, -1).numpy())
    with_others, caller_alone = (np.array([[level_db(half) for half in row] for row in each]) for each in kept_db)
    pauses = caller_alone < -60
    assert pauses.mean() > 0.2
    assert np.median(with_others[pauses]) > -35


@pytest.fixture
def folders(tmp_path):
    for folder, make in (
        ("speech", lambda seed: np.roll(clean_speech(22050), seed)),
        ("noise", lambda seed: noise(9999, 2, seed=seed)),
    ):
        (tmp_path / folder / "nested").mkdir(parents=True)
        for seed in range(3):
            soundfile.write(tmp_path / folder / "nested" / f"{seed}.wav", make(seed), 22050)
    return tmp_path


def test_laughter_is_no_noise_and_the_evaluation_rooms_are_left_out(folders):
    (folders / "rooms").mkdir()
    for name in ("noise/esc-laughing", "rooms/hall", "rooms/office", "rooms/conner-arroyo-house"):
        soundfile.write(folders / f"{name}.wav", room(), 16000)
    kept, aside = load_corpus(folders / "speech", folders / "noise", folders / "rooms", folders / "cache")
    assert (len(kept.noise + aside.noise), len(kept.laughter), len(kept.rooms + aside.rooms)) == (3, 1, 2)


def test_one_command_trains_from_any_folders_and_resumes(folders):
    def train(steps):
        options = f"--speech speech --noise noise --out run --rows 4 --validation-scenes 4 --steps {steps}".split()
        command = [sys.executable, "-m", "training.train", *options, "--variety", "0.005", "--lr", "0.006"]
        return subprocess.run(command, cwd=folders, check=True, capture_output=True, text=True).stdout.splitlines()

    early = json.loads(train(2)[-1])
    resumed, report = train(60)
    assert resumed == "Resuming after step 2"
    assert json.loads(report)["snr"] > early["snr"] + 1
    assert Network(load_file(folders / "run/step-60.safetensors")).estimates_speech

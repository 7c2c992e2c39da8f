"""The command's naming of results, and its spectrogram."""

import os

import numpy as np
import pytest
import soundfile

from hopline_app.cli.files.folders import plan_folder
from hopline_app.cli.files.spectrogram import analyse, draw


@pytest.mark.parametrize(
    ("output", "format", "expected"),
    [
        ("out", None, {"a.wav": "out/a.wav", "a.mp3": "out/a.mp3", "film.mp4": "out/film.wav"}),
        ("out", "wav", {"a.wav": "out/a.wav", "a.mp3": "out/a.mp3.wav", "a.mp3.wav": "out/a.mp3-2.wav"}),
        ("out", "wav", {"A.flac": "out/A.flac.wav", "a.ogg": "out/a.ogg.wav"}),
        ("in", "wav", {"a.wav": "in/a.wav", "a.mp3": "in/a.mp3.wav"}),
        (".", None, {"a.wav": "a.wav", "in/a.wav": "in/a-2.wav"}),
    ],
)
def test_no_result_lands_on_another_file(tmp_path, output, format, expected):
    for name in expected:
        (path := tmp_path / "in" / name).parent.mkdir(exist_ok=True)
        path.touch()
    plan = plan_folder(tmp_path / "in", tmp_path / output, format, pytest.fail)
    assert plan == {tmp_path / "in" / source: tmp_path / target for source, target in expected.items()}


def test_content_decides_and_earlier_results_are_skipped(tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("take.1", "out/old.wav", ".hidden.wav"):
        soundfile.write(tmp_path / name, np.zeros(10), 8000, format="WAV")
    os.mkfifo(tmp_path / "pipe.wav")
    assert plan_folder(tmp_path, tmp_path / "out", None, pytest.fail) == {
        tmp_path / "take.1": tmp_path / "out/take.1.wav"
    }


@pytest.mark.parametrize("seconds", [2, 50])
def test_a_tone_shows_at_its_time_frequency_and_level(tmp_path, seconds):
    time = np.arange(8000 * seconds) / 8000
    soundfile.write(tmp_path / "a.wav", 0.1 * np.sin(2 * np.pi * 1000 * time) * (time > seconds / 2), 8000)
    spectrogram = analyse(tmp_path / "a.wav")
    columns, bins = spectrogram.decibels.shape
    assert columns <= 2000
    assert spectrogram.decibels[-1].argmax() == (bins - 1) / 4
    assert spectrogram.decibels[round(0.52 * columns) :].max(axis=1) == pytest.approx(-20, abs=0.1)
    assert spectrogram.decibels[: round(0.48 * columns)].max() < -100
    brightness = np.asarray(draw({"a": spectrogram}).convert("L"))[40:290, 900]
    assert 40 + brightness.argmax() == pytest.approx(36 + 256 * 3 / 4, abs=2)

"""`hopline report`. tests/browser opens its page."""

import csv
import shutil
import subprocess
import sys

import soundfile
import soxr

from hopline_app.calls.record import Record
from tests.support.speech import CLEAN_PATH, NOISY_PATH


def report(folder, *options):
    command = [sys.executable, "-m", "hopline_app", "report", folder, "--out", folder / "out", *options]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    with (folder / "out/calls.csv").open(encoding="utf-8-sig", newline="") as file:
        return said, {row["call_id"]: row for row in csv.DictReader(file)}


def test_each_call_is_flagged_and_a_bad_file_is_named_and_passed_over(tmp_path):
    audio, rate = soundfile.read(NOISY_PATH.with_name("speakerphone.flac"))
    (tmp_path / "day 1").mkdir()
    soundfile.write(tmp_path / "day 1/é.wav", soxr.resample(audio[:, ::-1], rate, 44100), 44100)
    sources = {
        "=noisy.flac": NOISY_PATH,
        "<b>clean.flac": CLEAN_PATH,
        "two.flac": NOISY_PATH.with_name("two-voices.flac"),
    }
    for name, source in sources.items():
        shutil.copy(source, tmp_path / name)
    (tmp_path / "broken.wav").write_text("no audio")

    for _ in range(2):  # the second must not take the first's audio for calls
        said, rows = report(tmp_path, "--reference-channel", "0")
    flags = {"day 1/é.wav": "echo", "'=noisy.flac": "noisy", "<b>clean.flac": "", "two.flac": "other_voice"}
    assert {name: row["flags"] for name, row in rows.items()} == flags
    assert list(rows["two.flac"]) == list(Record.model_fields)
    assert ("broken.wav: the file is not" in said, "5 of 5 done" in said) == (True, True)
    page = (tmp_path / "out/index.html").read_text()
    assert ("broken.wav" in page, "&lt;b&gt;clean" in page, "<b>clean" in page) == (True, True, False)
    assert len(list(tmp_path.glob("out/audio/*"))) == 8


def test_stereo_without_a_reference_channel_says_what_was_left_out(tmp_path):
    shutil.copy(NOISY_PATH.with_name("speakerphone.flac"), tmp_path)
    said, rows = report(tmp_path)
    assert ("echo was not measured" in said, rows["speakerphone.flac"]["echo_dbfs"]) == (True, "")
    assert "only channel 0 was used" in (tmp_path / "out/index.html").read_text()

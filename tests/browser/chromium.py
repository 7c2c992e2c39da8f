"""The Chromium on PATH, with a recording as its microphone."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
from playwright.sync_api import sync_playwright

from tests.support.speech import NOISY_PATH

INSECURE_HOST = "insecure.test"
"""Leads to loopback, but the browser does not trust it as it does localhost."""


@contextmanager
def running_chromium():
    executable = shutil.which("chromium")
    assert executable, "these tests need chromium on PATH; on Debian: apt-get install chromium"
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        samples, rate = soundfile.read(NOISY_PATH, dtype=np.int16)
        soundfile.write(microphone := Path(folder, "microphone.wav"), samples, rate)
        flags = [
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-audio-capture={microphone}",
            f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--disable-gpu",
            "--disable-quic",
        ]
        browser = playwright.chromium.launch(executable_path=executable, args=flags)
        try:
            yield browser
        finally:
            browser.close()

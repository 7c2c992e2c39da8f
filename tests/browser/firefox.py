"""Debian's Firefox ESR, with a tone as its microphone. Playwright drives only its own build of Firefox."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from unittest.mock import patch

from marionette_driver.marionette import Marionette

from tests.support.server import wait_until

TONE_HZ = 1000


def installed(name):
    executable = shutil.which(name)
    assert executable, f"these tests need {name} on PATH; on Debian: apt-get install {name}"
    return executable


@contextmanager
def silent_speakers(folder):
    """Firefox runs no audio without an output device."""
    address = folder / "pulse"
    modules = ["-L", "module-null-sink", "-L", f"module-native-protocol-unix auth-anonymous=1 socket={address}"]
    command = [installed("pulseaudio"), "-n", "--exit-idle-time=-1", "--use-pid-file=no", *modules]
    with subprocess.Popen(command, env={"HOME": str(folder)}, stderr=subprocess.DEVNULL) as daemon:
        try:
            wait_until(address.exists, "PulseAudio to listen")
            with patch.dict(os.environ, PULSE_SERVER=f"unix:{address}"):
                yield
        finally:
            daemon.terminate()


@contextmanager
def running_firefox(folder):
    """Downloads go into `folder`."""
    preferences = {
        "media.navigator.streams.fake": True,
        "media.navigator.permission.disabled": True,
        "media.navigator.audio.fake_frequency": TONE_HZ,
        "browser.download.folderList": 2,
        "browser.download.dir": str(folder),
        "browser.download.alwaysOpenPanel": False,
    }
    with socket.create_server(("127.0.0.1", 0)) as spare:
        options = {"port": spare.getsockname()[1], "prefs": preferences, "gecko_log": str(folder / "log")}
    with silent_speakers(folder):
        firefox = Marionette(bin=installed("firefox-esr"), headless=True, **options)
        try:
            firefox.start_session({"strictFileInteractability": False})
            firefox.timeout.script = 60
            yield firefox
        finally:
            firefox.cleanup()

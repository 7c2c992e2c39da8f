"""`make demo`: start a server, stream and upload the bundled clip with the `hopline` command, and report."""

import re
import shlex
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import soundfile

HOPLINE = [sys.executable, "-m", "hopline_app"]
FOLDER = Path("demo-output")


def hopline(*arguments: object) -> None:
    words = list(map(str, arguments))
    print("$ hopline", shlex.join(words), flush=True)
    subprocess.run([*HOPLINE, *words], check=True)


def background_db(path: Path) -> float:
    """The level of the quietest tenth of a file, which is its pauses."""
    audio = soundfile.read(path)[0]
    frames = audio[: len(audio) // 320 * 320].reshape(-1, 320)
    return float(10 * np.log10(np.percentile(np.mean(frames**2, axis=1), 10) + 1e-10))


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    noisy, streamed, uploaded = (FOLDER / f"{name}.wav" for name in ("noisy", "streamed", "uploaded"))
    clip, rate = soundfile.read(str(files("hopline_app") / "web/noisy-speech.flac"), dtype="int16")
    soundfile.write(noisy, clip, rate)
    print(f"{noisy} is {len(clip) / rate:.1f} s of synthetic speech over a synthetic fan and keyboard.\n")

    print("$ hopline serve --port 0", flush=True)
    with subprocess.Popen([*HOPLINE, "serve", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        try:
            if not (found := re.search(r"listening on (http://[^\s\"]+)", first_line := server.stderr.readline())):
                sys.exit(f"The server did not start: {first_line}")
            hopline("stream", noisy, streamed, "--server", found[1])
            hopline("process", noisy, uploaded, "--server", found[1], "--spectrogram", FOLDER / "before-after.png")
        finally:
            server.terminate()

    live, whole = (soundfile.read(path, dtype="int16")[0].astype(int) for path in (streamed, uploaded))
    print(f"\nThe noise in the pauses fell from {background_db(noisy):.0f} to {background_db(streamed):.0f} dBFS.")
    print(f"{len(clip)} samples went in and {len(live)} came out.")
    print(f"The stream and the upload differ by at most {abs(live - whole).max()} in 32768.")
    print(
        f"Listen to the files in {FOLDER}/, or run `make serve` and open http://127.0.0.1:8000 to try your microphone."
    )


if __name__ == "__main__":
    main()

"""Peak memory and CPU time of `hopline process` on a minute and an hour of video, and on the hour's sound alone.

python -m tests.benchmarks.files [PIPELINE] [MINUTES]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.media import make
from tests.support.speech import NOISY_PATH

# From a small parent, since a child's peak starts at its parent's size.
MEASURE = """
import os, subprocess, sys
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(used.ru_maxrss / 1024, used.ru_utime + used.ru_stime)
sys.exit(status != 0)
"""


def main(pipeline="denoise", minutes="60"):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        picture = "-f lavfi -i testsrc2=s=640x360:r=30 -preset ultrafast -bf 2 -b:v 1M -pix_fmt yuv420p"
        make(f"-stream_loop -1 -i {NOISY_PATH} {picture} -ar 48000 -t 4 clip.mp4")
        cases = [(suffix, length, "") for suffix in ("mp4", "mkv") for length in (1, int(minutes))]
        for suffix, length, options in [*cases, ("m4a", int(minutes), "-vn")]:
            make(f"-stream_loop -1 -i clip.mp4 -c copy {options} -t {60 * length} in.{suffix}")
            command = ["-m", "hopline_app", "process", f"in.{suffix}", f"out.{suffix}", "--pipeline", pipeline]
            measured = subprocess.check_output([sys.executable, "-c", MEASURE, sys.executable, *command])
            megabytes, seconds = map(float, measured.split())
            print(f"{length:3} min of {suffix}: {megabytes:4.0f} MB, {seconds:6.1f} s of CPU", flush=True)
            for path in Path().glob(f"[io]*.{suffix}"):
                path.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Ten minutes of audio take the memory of one. It needs no peer, but is too slow for the quick tests."""

import numpy as np
import psutil
import pytest
import soundfile

from hopline_app.routes.conversion import compressing, decompressing
from hopline_dsp.audio_files import open_audio
from hopline_dsp.models.codecs.encodec.ecdc import Header
from tests.support.encodec import narrow_models, speech

SECONDS = 600
MOST_GROWTH = 8 << 20  # ten minutes of samples are 57 MB at 24 kHz


def growth_after_the_first_minute(conversion):
    sizes = []
    conversion.run(lambda seconds: sizes.append(psutil.Process().memory_info().rss))
    return max(sizes) - max(sizes[: len(sizes) // 10])


@pytest.mark.timeout(900)
@pytest.mark.parametrize("model", ["mono", "stereo"])
def test_memory_is_flat_over_ten_minutes(tmp_path, model):
    pipeline = getattr(narrow_models(), model)
    rate, source, target = pipeline.model_rate, tmp_path / "in.wav", tmp_path / "out.wav"
    soundfile.write(source, np.tile(speech(rate, rate)[0], SECONDS), rate)
    with (tmp_path / "codes.ecdc").open("w+b") as file:
        with open_audio(source) as reader, compressing(pipeline, pipeline.parameters("encode"), reader, file) as job:
            assert growth_after_the_first_minute(job) < MOST_GROWTH
        file.seek(0)
        with decompressing(pipeline, Header.read(file), file, target) as job:
            assert growth_after_the_first_minute(job) < MOST_GROWTH
    assert soundfile.info(target).frames == SECONDS * rate

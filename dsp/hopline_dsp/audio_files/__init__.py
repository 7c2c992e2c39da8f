"""Audio files, read and written in blocks of float32 [channels, n], so that an hour takes the memory of a minute."""

from hopline_dsp.audio_files.formats import OUTPUT_FORMATS, SampleFormat, output_format
from hopline_dsp.audio_files.reading import AudioReader, open_audio, read_audio
from hopline_dsp.audio_files.writing import AudioWriter, create_audio

__all__ = [
    "OUTPUT_FORMATS",
    "AudioReader",
    "AudioWriter",
    "SampleFormat",
    "create_audio",
    "open_audio",
    "output_format",
    "read_audio",
]

"""Audio files, read and written in blocks of float32 [channels, n], so that an hour takes the memory of a minute."""

from hopline_dsp.audio_files.file_warnings import FileWarning
from hopline_dsp.audio_files.formats import OUTPUT_FORMATS, RESULT_FORMATS, SampleFormat, output_format, result_format
from hopline_dsp.audio_files.options import FileOptions, Limits
from hopline_dsp.audio_files.read.reading import AudioReader, open_audio, read_audio
from hopline_dsp.audio_files.rewrite.processing import FileResult, process_file
from hopline_dsp.audio_files.write.writing import AudioWriter, create_audio

__all__ = [
    "OUTPUT_FORMATS",
    "RESULT_FORMATS",
    "AudioReader",
    "AudioWriter",
    "FileOptions",
    "FileResult",
    "FileWarning",
    "Limits",
    "SampleFormat",
    "create_audio",
    "open_audio",
    "output_format",
    "process_file",
    "read_audio",
    "result_format",
]

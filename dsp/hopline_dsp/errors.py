"""Every error that Hopline raises on purpose.

HoplineError
    ParameterError
    UnknownPipelineError
    InvalidAudioError
    PipelineFileError
    ModelError
    AudioFileError
        DamagedFileError
        UnsupportedFileError
        TooLongError
        ResultTooLargeError
        IncompleteResultError
"""


class HoplineError(Exception):
    """The root. `code` is stable and travels on the wire; `str(error)` is the message for people."""

    code: str = "error"


class ParameterError(HoplineError, ValueError):
    """An argument is of the wrong kind or outside its bounds."""

    code = "invalid_parameter"


class UnknownPipelineError(HoplineError):
    """No pipeline has the requested name."""

    code = "unknown_pipeline"


class InvalidAudioError(HoplineError, ValueError):
    """The samples cannot be processed, as when they hold NaN or infinity."""

    code = "invalid_audio"


class PipelineFileError(HoplineError):
    """A pipeline file cannot be loaded."""

    code = "invalid_pipeline_file"


class ModelError(HoplineError):
    """A model failed to load or to run."""

    code = "model_failed"


class AudioFileError(HoplineError):
    """An audio file cannot be read or written."""

    code = "invalid_file"


class DamagedFileError(AudioFileError):
    """The file is of a supported kind, but its content is broken."""

    code = "damaged_file"


class UnsupportedFileError(AudioFileError):
    """The container, sample format, rate or channel count is not one that Hopline handles."""

    code = "unsupported_file"


class TooLongError(AudioFileError):
    """The file holds more audio than the limit allows."""

    code = "audio_too_long"


class ResultTooLargeError(AudioFileError):
    """The result would be larger than the limit allows."""

    code = "result_too_large"


class IncompleteResultError(AudioFileError):
    """The result would lack part of the file, and the caller asked for all of it."""

    code = "incomplete_result"

"""What was left out of a file or repaired in it."""

from dataclasses import dataclass, field, replace

from hopline_dsp.errors import DamagedFileError, IncompleteResultError

_MOST_DAMAGE_LISTED = 10


@dataclass(frozen=True)
class FileWarning:
    """`code` is stable: damaged, cut_off, left_out, converted or loudness_missed. `message` is for people."""

    code: str
    message: str
    at_seconds: float | None = None

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Warnings:
    """Collects warnings, and raises those that the caller will not accept."""

    strict: bool = False
    in_place: bool = False
    subject: str = ""
    found: list[FileWarning] = field(default_factory=list)

    def about(self, subject: str) -> "Warnings":
        """Adds to the same list, with `subject` before each message."""
        return replace(self, subject=f"{subject}: ")

    def add(self, code: str, message: str, at_seconds: float | None = None) -> None:
        message = self.subject + message
        if self.strict:
            raise (DamagedFileError if code in ("damaged", "cut_off") else IncompleteResultError)(message)
        if code in ("damaged", "left_out"):
            self.refuse_in_place(message)
        listed = sum(warning.code == code for warning in self.found) if code in ("damaged", "cut_off") else 0
        if listed == _MOST_DAMAGE_LISTED:
            message += "; later faults of this kind are not listed"
        if listed <= _MOST_DAMAGE_LISTED:
            self.found.append(FileWarning(code, message, None if at_seconds is None else round(at_seconds, 3)))

    def refuse_in_place(self, loss: str) -> None:
        if self.in_place:
            raise IncompleteResultError(f"replacing the file would lose part of it, so write to another path ({loss})")

    def cut_off(self, at_seconds: float, missing_seconds: float | None = None) -> None:
        missing = f"; {missing_seconds:.3f} s are missing" if missing_seconds else ""
        self.add("cut_off", f"the file is cut off at {at_seconds:.3f} s{missing}", at_seconds)

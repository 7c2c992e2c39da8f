"""What a pipeline builds: its stages, what they take and give, and how to step them."""

from dataclasses import dataclass, field
from typing import ClassVar

from hopline_dsp.errors import ParameterError
from hopline_dsp.stages import Stage


@dataclass(frozen=True)
class Signal:
    """What one side of a design carries: `width` values in each step of a row."""

    width: int
    _is_default: bool = field(default=False, repr=False, compare=False)  # so that it follows a new `row_channels`
    is_codes: ClassVar[bool]


class Audio(Signal):
    """Samples, of `width` channels."""

    is_codes = False


class Codes(Signal):
    """A codec's frames, each of `width` unsigned 16-bit integers."""

    is_codes = True


@dataclass(frozen=True, init=False)
class Design:
    """Counts are in samples at the rate that the stages run at, or in frames if the design takes codes."""

    stage: Stage
    hop: int
    """Input is stepped in multiples of this, apart from the end of a stream."""
    row_channels: int
    """How many channels the stages take together. Further channels are independent rows."""
    warmup: int
    """How much earlier input a new stream needs to sound like one that was never broken."""
    update_lag: int
    """How far output trails input. Updates wait this long, so that they change nothing before their sample."""
    takes: Signal
    """Audio of `row_channels`, unless `Codes` are given. `Audio(2)` is another way to write `row_channels=2`."""
    gives: Signal
    takes_reference: bool
    """Whether each row's input has one more channel after the others: what was played to the caller."""

    def __init__(
        self,
        stage: Stage,
        hop: int,
        row_channels: int | None = None,
        warmup: int = 0,
        update_lag: int = 0,
        takes_codes: int | None = None,
        gives_codes: int | None = None,
        *,
        takes: Signal | None = None,
        gives: Signal | None = None,
        takes_reference: bool = False,
    ) -> None:
        """`takes_codes=8` is another way to write `takes=Codes(8)`, and so for `gives_codes`."""
        stated = {side.width for side in (takes, gives) if side and not (side.is_codes or side._is_default)}
        if row_channels is None:
            row_channels = min(stated, default=1)
        if stated - {row_channels}:
            found = f"takes={takes}, gives={gives} and row_channels={row_channels}"
            raise ParameterError(f"a design takes and gives audio of row_channels channels; got {found}")
        takes, gives = _side(takes, takes_codes, row_channels), _side(gives, gives_codes, row_channels)
        counts = {"hop": hop, "row_channels": row_channels, "warmup": warmup, "update_lag": update_lag}
        vars(self).update(counts, stage=stage, takes=takes, gives=gives, takes_reference=takes_reference)

    @property
    def takes_codes(self) -> int:
        """The width of the codes that it takes, or 0 for audio."""
        return self.takes.width if self.takes.is_codes else 0

    @property
    def gives_codes(self) -> int:
        return self.gives.width if self.gives.is_codes else 0


def _side(signal: Signal | None, codes: int | None, row_channels: int) -> Signal:
    if codes is None and signal is not None and signal.is_codes:
        return signal
    return Codes(codes) if codes else Audio(row_channels, _is_default=True)

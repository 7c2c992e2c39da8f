"""What a stream has sent and received, kept so that a new connection can carry on where a lost one stopped. No I/O."""

import json
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hopline_client.errors import ServerError
from hopline_client.event_ledger import Event, EventLedger
from hopline_client.messages import CODES, Done, End, Error, Flush, Flushed, Ready, Update, Updated
from hopline_dsp.errors import ParameterError
from hopline_dsp.pcm import Encoding

_WINDOW_S = 4  # audio in flight, beyond what the pipeline itself holds back
_FORMAT = {
    *("sample_rate", "channels", "reference", "encoding", "align_samples"),
    *("output_sample_rate", "output_channels", "output_encoding", "align_output_samples"),
}


def byte_rates(ready: Ready) -> tuple[float, float]:
    """The bytes in a second of input, and in a second of output."""
    ratio = ready.align_output_samples / ready.align_samples
    rate = ready.output_sample_rate / ratio if ready.encoding == CODES else ready.sample_rate
    frame, output_frame = _frame_bytes(ready)
    return rate * frame, rate * ratio * output_frame


def _frame_bytes(ready: Ready) -> tuple[int, int]:
    width, output_width = (
        2 if name == CODES else Encoding(name).width for name in (ready.encoding, ready.output_encoding)
    )
    return width * (ready.channels + ready.reference), output_width * ready.output_channels


@dataclass(eq=False)
class _Change:
    position: int
    params: dict[str, Any]
    text: str
    on_answer: Callable[[Updated | Error], None]
    sent: bool = False


class Ledger:
    """Positions count bytes from the start of the stream, or from its last flush."""

    def __init__(self, ready: Ready) -> None:
        self.ready = ready
        self._frame, self._output_frame = _frame_bytes(ready)
        # Lengths round half to even, so a replay ends on the same sample only if it skips an even number.
        periods = 1 + ready.align_output_samples % 2
        self._align = periods * ready.align_samples * self._frame
        self._output_align = periods * ready.align_output_samples * self._output_frame
        self._warmup = ready.warmup_samples * self._frame
        self.bytes_per_second, _ = byte_rates(ready)

        self._settled_params: dict[str, Any] = {}  # changed before the input that is kept
        self._changes: deque[_Change] = deque()
        self.events = EventLedger()
        self._clear()
        self.rewind(ready)

    def _clear(self) -> None:
        self._input = bytearray()
        self._kept_from = self._received = 0
        self.closing: Flush | End | None = None
        self.events.clear()

    def rewind(self, ready: Ready) -> None:
        """Start again on a new connection, from the input that is kept."""
        if ready.model_dump(include=_FORMAT) != self.ready.model_dump(include=_FORMAT):
            raise ServerError("the server came back with a different pipeline under this name", "pipeline_changed")
        self.ready = ready
        self.held_s = 2 * max(ready.latency_ms, ready.startup_ms) / 1000  # with room to spare
        self._held = math.ceil(self.held_s * self.bytes_per_second)
        self.window = self._held + math.ceil(_WINDOW_S * self.bytes_per_second)
        self._unanswered: deque[_Change] = deque()
        for change in self._changes:
            change.sent = False
        # After a flush, parameters hold from the very first sample; an update alone would fade them in.
        opening = (Update(params=self._settled_params), Flush()) if self._settled_params else ()
        self._opening = deque(message.model_dump_json() for message in opening)
        self._is_opening = bool(opening)
        self._begin()

    def _begin(self) -> None:
        self._origin = self._sent = self._kept_from
        self._arrived = self._origin // self._align * self._output_align  # on this connection, repeats included
        self._closing_sent = False
        self.events.rewind(self._input_for(self._received) // self._frame)

    @property
    def backlog(self) -> int:
        """Input that has not come back."""
        return self._end - self._input_for(self._received)

    @property
    def is_replaying(self) -> bool:
        """Whether this connection has yet to reach the output that an earlier one gave."""
        return self._arrived < self._received

    @property
    def is_owed(self) -> bool:
        """Whether the server has all that it needs to say something."""
        in_flight = self._sent - self._input_for(self._arrived)
        return in_flight > self._held or self._is_opening or self._closing_sent or bool(self._unanswered)

    @property
    def _end(self) -> int:
        return self._kept_from + len(self._input)

    def add_audio(self, audio: bytes) -> None:
        self._input += audio

    def add_update(self, params: dict[str, Any], on_answer: Callable[[Updated | Error], None]) -> None:
        """`on_answer` is called again for each replay of the update."""
        try:
            text = json.dumps({"type": "update", "params": params}, default=float)  # float for NumPy's numbers
        except (TypeError, ValueError):
            raise ParameterError("parameters must be numbers, text or booleans") from None
        self._changes.append(_Change(self._end, json.loads(text)["params"], text, on_answer))

    def next_message(self) -> bytes | str | None:
        """What to send now, if anything."""
        if self._opening:
            return self._opening.popleft()
        change = next((change for change in self._changes if not change.sent), None)
        if waiting := (change.position if change else self._end) - self._sent:
            if self._sent - self._input_for(self._arrived) >= self.window:
                return None
            start, size = self._sent - self._kept_from, min(waiting, self.ready.max_message_bytes, self.window // 2)
            self._sent += size
            return bytes(self._input[start : start + size])
        if change:
            change.sent = True
            self._unanswered.append(change)
            return change.text
        if self.closing and not self._closing_sent:
            self._closing_sent = True
            return self.closing.model_dump_json()
        return None

    def take_audio(self, audio: bytes) -> bytes:
        """The part of the server's output that is new."""
        if self._is_opening:
            return b""
        new = audio[self._received - self._arrived :]
        self._arrived += len(audio)
        self._received += len(new)
        self.events.advance(self._input_for(self._arrived) // self._frame)
        answered = min(self._input_for(self._received), self._end)
        if (needed_from := (answered - self._warmup) // self._align * self._align) > self._kept_from:
            del self._input[: needed_from - self._kept_from]
            self._kept_from = needed_from
            self._settle_changes(before=needed_from)
        return new

    def take_event(self, event: Event) -> None:
        """If it is news, it joins `events.unread`."""
        event.at_sample += self._origin // self._frame
        self.events.take(event, sent=self._sent // self._frame)

    def take_answer(self, answer: Updated | Error) -> None:
        if self._is_opening:
            if isinstance(answer, Error):
                raise ServerError(f"the server came back, but refused the parameters: {answer.message}", answer.code)
            return
        change = self._unanswered.popleft()
        if isinstance(answer, Updated):
            answer.at_sample += self._origin // self._frame
            change.params = dict(answer.params)  # as the server names them, since a chain's have two names each
        else:
            self._changes.remove(change)
        change.on_answer(answer)

    def take_close(self, counts: Flushed | Done) -> bool:
        """Restate `counts` for the whole stream, and start a new one. False if it was only a replay's own flush."""
        if self._is_opening:
            self._is_opening = False
            return False
        counts.samples_in, counts.samples_out = self._end // self._frame, self._received // self._output_frame
        self._settle_changes(before=self._end + 1)
        self.events.catch_up()
        self._clear()
        self._begin()
        return True

    def _settle_changes(self, before: int) -> None:
        while self._changes and self._changes[0].position < before:
            self._settled_params |= self._changes.popleft().params

    def _input_for(self, output: int) -> int:
        return output * self._align // self._output_align

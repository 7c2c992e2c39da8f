"""One stream of audio through one pipeline. Audio and control go in, audio and messages come out. No I/O, no clock."""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

from hopline_app.core.sniffer import Sniffer
from hopline_app.core.wire import WireFormat
from hopline_client import messages
from hopline_dsp import HoplineError, Params, Pipeline
from hopline_dsp.arrays import Floats
from hopline_dsp.engine.cursor import Cursor, check_audio
from hopline_dsp.engine.events import SpeechOptions
from hopline_dsp.engine.listener import Listener
from hopline_dsp.engine.plan import Plan
from hopline_dsp.errors import InvalidAudioError, ParameterError
from hopline_dsp.pcm import Encoding, decode

Output = bytes | messages.ServerMessage | HoplineError
"""`Done` or an error is the last that a call gives."""

# Past either bound the source should wait, so that a fast or deaf client holds little memory.
_INBOX_SECONDS = 1
_OUTBOX_BYTES = 1 << 17
_MESSAGE_BYTES = 512  # what a control message counts for


class Call:
    """Its owner uses `feed`, `control`, `say`, `fail` and `collect`. The rest is for `batches`, which steps it."""

    def __init__(
        self,
        pipeline: Pipeline,
        params: Params,
        plan: Plan,
        source: WireFormat,
        target: WireFormat,
        *,
        speech: SpeechOptions | None = None,
        side_outputs: Collection[str] = (),
        warns: bool = False,
    ) -> None:
        """With `speech` it gives speech events, and with `warns` a warning if the audio seems mislabelled."""
        self.pipeline, self.params, self.plan, self.source, self.target = pipeline, params, plan, source, target
        # Calls of one kind and layout can share a batch.
        self.kind = id(plan), source.name, source.channels, target.name
        self.bytes_per_second = plan.input_rate * source.frame_bytes
        self._hop_bytes = plan.design.hop * source.frame_bytes
        self._inbox_limit = max(_INBOX_SECONDS * self.bytes_per_second, 2 * self._hop_bytes)
        self._is_float = source.encoding is Encoding.f32le
        self.listener = Listener(plan, speech, side_outputs) if speech or side_outputs else None
        self._sniffer = Sniffer(source) if warns and source.encoding else None

        # Input.
        self.inbox = bytearray()
        self.bytes_fed = 0
        self._closing: messages.Flush | messages.End | HoplineError | None = None  # due once the inbox is stepped
        self._after_flush: deque[bytes | messages.ClientMessage] = deque()

        # Output.
        self.outbox: deque[Output] = deque()
        self._outbox_bytes = 0
        self.over = False

        # The stream since the last flush.
        self.cursor = Cursor(plan, params, self.listener)
        self._flushed_bytes = self._flushed_samples = 0

    def feed(self, data: bytes) -> None:
        """Take audio of any length. Unusable audio ends the call, after the output of what came before it."""
        if self._closing:
            self._defer(data)
            return
        if self._sniffer:
            self._sniffed(self._sniffer.hear(data))
        if not self._is_float or self._accepts_floats(data):
            self.inbox += data
            self.bytes_fed += len(data)

    def control(self, message: messages.ClientMessage) -> None:
        if self._closing:
            self._defer(message)
        elif isinstance(message, messages.Update):
            self._update(message.params)
        else:
            if self._sniffer:
                self._sniffed(self._sniffer.conclude())
            self._closing = message

    def say(self, message: messages.ServerMessage) -> None:
        """Queue a message behind the output made so far."""
        if not self.over:
            self._put(message)

    def fail(self, error: HoplineError) -> None:
        """End the call with `error`, after the output of the whole hops that it has been fed."""
        self._closing = self._closing or error

    def collect(self) -> Output:
        """The oldest item of the outbox."""
        item = self.outbox.popleft()
        self._outbox_bytes -= len(item) if isinstance(item, bytes) else _MESSAGE_BYTES
        return item

    @property
    def congested(self) -> bool:
        """Whether more input should wait."""
        return len(self.inbox) > self._inbox_limit or self._outbox_bytes >= _OUTBOX_BYTES or self._closing is not None

    @property
    def waiting_s(self) -> float:
        """Input that has yet to be stepped."""
        return len(self.inbox) / self.bytes_per_second

    @property
    def waiting_samples(self) -> int:
        return len(self.inbox) // self.source.frame_bytes

    @property
    def processed_s(self) -> float:
        return (self._flushed_samples + self.cursor.samples_in) / self.plan.input_rate

    @property
    def can_step(self) -> bool:
        return len(self.inbox) >= self._hop_bytes and self._outbox_bytes < _OUTBOX_BYTES

    @property
    def can_finish(self) -> bool:
        return self._closing is not None and len(self.inbox) < self._hop_bytes and not self.over

    def take(self, size: int) -> bytearray:
        piece = self.inbox[:size]
        del self.inbox[:size]
        return piece

    def stepped(self, result: bytes | HoplineError) -> None:
        if self.over:
            return
        if self.listener and self.listener.speech:
            # Ahead of the audio, so that a client that has the audio has also had its events.
            for event in self.listener.take_events():
                self._put(messages.SERVER_MESSAGE.validate_python(asdict(event)))
        if not isinstance(result, bytes):
            self.stop(result)
        elif result:
            self.outbox.append(result)
            self._outbox_bytes += len(result)

    def take_rest(self) -> Floats | None:
        """The last input, for the cursor to finish on. None if the call has failed, and so gets no tail."""
        if isinstance(self._closing, HoplineError):
            self.stop(self._closing)
            return None
        return self.source.decode(self.take(self.waiting_samples * self.source.frame_bytes))[0, ...]

    def finished(self, tail: bytes | HoplineError) -> None:
        self.stepped(tail)
        if self.over:
            return
        counts: dict[str, Any] = {"samples_in": self.cursor.samples_in, "samples_out": self.cursor.samples_out}
        if extra := len(self.inbox):
            problem = f"the stream ended {extra} bytes into a sample of {self.source.frame_bytes}"
            self.stop(InvalidAudioError(f"{problem}; check encoding and channels"))
        elif isinstance(self._closing, messages.End):
            self.stop(messages.Done(**counts))
        else:
            self._put(messages.Flushed(**counts))
            self._restart()

    def stop(self, last: messages.Done | HoplineError | None = None) -> None:
        """End at once, and drop any input that is left."""
        if last is not None and not self.over:
            self._put(last)
        self.over, self._closing = True, messages.End()
        self.inbox.clear()

    def _restart(self) -> None:
        self._flushed_bytes = self.bytes_fed
        self._flushed_samples += self.cursor.samples_in
        self.cursor = Cursor(self.plan, self.params, self.listener)
        self._closing = None
        deferred, self._after_flush = self._after_flush, deque()
        for item in deferred:
            self.feed(item) if isinstance(item, bytes) else self.control(item)

    def _defer(self, item: bytes | messages.ClientMessage) -> None:
        if isinstance(self._closing, messages.Flush):
            self._after_flush.append(item)

    def _sniffed(self, warning: messages.StreamWarning | None) -> None:
        if warning:
            self._put(warning)
        if self._sniffer and self._sniffer.is_done:
            self._sniffer = None

    def _accepts_floats(self, data: bytes) -> bool:
        # With the start of any sample that the last piece left unfinished.
        samples = self.inbox[len(self.inbox) - len(self.inbox) % 4 :] + data
        try:
            check_audio(decode(samples[: len(samples) - len(samples) % 4], Encoding.f32le))
        except InvalidAudioError as error:
            self.fail(error)
            return False
        return True

    def _update(self, changes: Mapping[str, Any]) -> None:
        try:
            self.params = self.pipeline.change(self.params, changes, self.plan.sample_rate)
        except ParameterError as error:
            self._put(messages.Error(code=error.code, message=str(error), fatal=False))
        else:
            samples_fed = -((self._flushed_bytes - self.bytes_fed) // self.source.frame_bytes)
            at_sample = self.cursor.schedule(self.params, after=samples_fed)
            self._put(messages.Updated(params=self.params.model_dump(), at_sample=at_sample))

    def _put(self, item: messages.ServerMessage | HoplineError) -> None:
        self.outbox.append(item)
        self._outbox_bytes += _MESSAGE_BYTES

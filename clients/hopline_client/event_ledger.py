"""Which of a replay's speech events are news. No I/O.

A server sends each event ahead of the output that it was decided with. So when a connection is lost, every event
decided within the answered input has come. The next server hears only the replay, and may judge it differently.
"""

from collections import deque

from hopline_client.messages import SpeechEnded, SpeechStarted

Event = SpeechStarted | SpeechEnded


class EventLedger:
    """Positions count input samples from the start of the stream, or from its last flush."""

    def __init__(self) -> None:
        self.unread: deque[Event] = deque()
        self.clear()

    def clear(self) -> None:
        self._given: dict[int, Event] = {}  # the last on each channel
        self._decided_by = 0  # the input that any event given so far can have been decided on
        self.rewind(0)

    def rewind(self, answered: int) -> None:
        """A replay begins, and input up to `answered` has been answered before."""
        self._answered, self._decided_by = answered, max(self._decided_by, answered)
        self._replayed: dict[int, Event] = {}  # this connection's last on each channel
        self._caught_up_at: int | None = self._decided_by or None

    def take(self, event: Event, sent: int) -> None:
        """An event has come, on a connection that has been sent the input up to `sent`."""
        earlier, self._replayed[event.channel] = self._replayed.get(event.channel), event
        if self._caught_up_at is None:
            self._give(event)
        elif event.at_sample >= self._answered:
            # The one before may lie in the answered input, and yet have been undecided when the connection was lost.
            for each in (earlier, event):
                if each and self._is_later(each):
                    self._give(each)
        self._decided_by = max(self._decided_by, sent)

    def advance(self, answered: int) -> None:
        """This connection has answered the input up to here."""
        # Strictly beyond, as the last event may have come from a flush, which follows all of the input.
        if self._caught_up_at is not None and answered > self._caught_up_at:
            self.catch_up()

    def catch_up(self) -> None:
        """From here the new server is believed: where it disagrees about who is speaking now, say so."""
        self._caught_up_at = None
        for channel in sorted(self._given.keys() | self._replayed.keys()):
            event = self._replayed.get(channel) or SpeechEnded(at_sample=self._answered, channel=channel)
            self._give(event if self._is_later(event) else event.model_copy(update={"at_sample": self._answered}))

    def _is_later(self, event: Event) -> bool:
        return event.channel not in self._given or event.at_sample > self._given[event.channel].at_sample

    def _give(self, event: Event) -> None:
        """Unless it would break the alternation. Positions never go back."""
        last = self._given.get(event.channel, SpeechEnded(at_sample=0, channel=event.channel))
        if event.type != last.type:
            self._given[event.channel] = event.model_copy(update={"at_sample": max(event.at_sample, last.at_sample)})
            self.unread.append(self._given[event.channel])

/**
 * Which of a replay's speech events are news. No I/O.
 *
 * A server sends each event ahead of the output that it was decided with. So when a connection is lost, every event
 * decided within the answered input has come. The next server hears only the replay, and may judge it differently.
 */

const ended = (at_sample, channel) => ({ type: "speech_ended", at_sample, channel });

/** For a stream from its start, or from its last flush. Positions count its input samples. */
export class EventLedger {
  #onEvent;
  #given = new Map(); // the last on each channel
  #decidedBy = 0; // the input that any event given so far can have been decided on
  #answered = 0;
  #replayed = new Map(); // this connection's last on each channel
  #caughtUpAt = null;

  constructor(onEvent) {
    this.#onEvent = onEvent;
  }

  /** A replay begins, and input up to `answered` has been answered before. */
  rewind(answered) {
    this.#answered = answered;
    this.#decidedBy = Math.max(this.#decidedBy, answered);
    this.#replayed.clear();
    this.#caughtUpAt = this.#decidedBy || null;
  }

  /** An event has come, on a connection that has been sent the input up to `sent`. */
  take(event, sent) {
    const earlier = this.#replayed.get(event.channel);
    this.#replayed.set(event.channel, event);
    this.#decidedBy = Math.max(this.#decidedBy, sent);
    if (this.#caughtUpAt === null) {
      this.#give(event);
    } else if (event.at_sample >= this.#answered) {
      // The one before may lie in the answered input, and yet have been undecided when the connection was lost.
      for (const each of [earlier, event]) if (each && this.#isLater(each)) this.#give(each);
    }
  }

  /** This connection has answered the input up to here. Once it has caught up, it is believed about who is speaking. */
  advance(answered) {
    // Strictly beyond, as the last event may have come from a flush, which follows all of the input.
    if (this.#caughtUpAt === null || answered <= this.#caughtUpAt) return;
    this.#caughtUpAt = null;
    for (const channel of new Set([...this.#given.keys(), ...this.#replayed.keys()])) {
      const event = this.#replayed.get(channel) ?? ended(this.#answered, channel);
      this.#give(this.#isLater(event) ? event : { ...event, at_sample: this.#answered });
    }
  }

  #isLater({ at_sample, channel }) {
    return at_sample > (this.#given.get(channel)?.at_sample ?? -1);
  }

  /** Unless it would break the alternation. Positions never go back. */
  #give(event) {
    const last = this.#given.get(event.channel) ?? ended(0, event.channel);
    if (event.type === last.type) return;
    const given = { ...event, at_sample: Math.max(event.at_sample, last.at_sample) };
    this.#given.set(event.channel, given);
    this.#onEvent({ ...given });
  }
}

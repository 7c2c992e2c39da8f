/** What a stream has sent and received, kept so that a new connection can carry on where a lost one stopped. No I/O. */

import { HoplineError } from "./errors.js";
import { EventLedger } from "./event-ledger.js";

const WINDOW_S = 4; // audio in flight, beyond what the pipeline itself holds back
const FORMAT = [
  "sample_rate",
  "channels",
  "align_samples",
  "output_sample_rate",
  "output_channels",
  "align_output_samples",
];

/** Positions count floats, over all channels, from the start of the stream or from its last flush. */
export class Ledger {
  ready;
  /** The `flush` or `end` that follows the input, until it is answered. */
  closing = null;
  /** How long the pipeline may hold audio back, with room to spare. */
  heldSeconds;

  #align;
  #outputAlign;
  #warmup;
  #onEvent;

  // Of the stream:
  #input = new Float32Array(0);
  #keptFrom = 0;
  #received = 0;
  #events;
  #changes = [];
  #settledParams = {}; // changed before the input that is kept

  // Of the connection:
  #origin;
  #sent;
  #arrived; // repeats included
  #unanswered;
  #opening;
  #isOpening;
  #closingSent;

  /** `onEvent` is given each speech event, once. */
  constructor(ready, onEvent) {
    this.ready = ready;
    this.#onEvent = onEvent;
    this.#events = new EventLedger(onEvent);
    // Lengths round half to even, so a replay ends on the same sample only if it skips an even number.
    const periods = 1 + (ready.align_output_samples % 2);
    this.#align = periods * ready.align_samples * this.#width;
    this.#outputAlign = periods * ready.align_output_samples * ready.output_channels;
    this.#warmup = ready.warmup_samples * this.#width;
    this.rewind(ready);
  }

  /** Start again on a new connection, from the input that is kept. */
  rewind(ready) {
    if (FORMAT.some((key) => ready[key] !== this.ready[key])) {
      throw new HoplineError("pipeline_changed", "the server came back with a different pipeline under this name");
    }
    this.ready = ready;
    this.heldSeconds = (2 * Math.max(ready.latency_ms, ready.startup_ms)) / 1000;
    this.#unanswered = [];
    for (const change of this.#changes) change.sent = false;
    // After a flush, parameters hold from the very first sample; an update alone would fade them in.
    this.#isOpening = Object.keys(this.#settledParams).length > 0;
    this.#opening = this.#isOpening ? [{ type: "update", params: this.#settledParams }, { type: "flush" }] : [];
    this.#begin();
  }

  get unsentBytes() {
    return (this.#end - this.#sent) * Float32Array.BYTES_PER_ELEMENT;
  }

  /** Whether the server has all that it needs to say something. */
  get isOwed() {
    return (
      this.#inFlightSeconds > this.heldSeconds || this.#isOpening || this.#closingSent || this.#unanswered.length > 0
    );
  }

  addAudio(samples) {
    const { buffer, byteOffset, byteLength, length } = this.#input;
    if (byteOffset + byteLength + samples.byteLength <= buffer.byteLength) {
      this.#input = new Float32Array(buffer, byteOffset, length + samples.length);
    } else {
      const grown = new Float32Array(2 * length + samples.length);
      grown.set(this.#input);
      this.#input = grown.subarray(0, length + samples.length);
    }
    this.#input.set(samples, length);
  }

  /** `onAnswer` is given the `updated` or `error` message, and again for each replay of the update. */
  addUpdate(params, onAnswer) {
    this.#changes.push({ position: this.#end, params, onAnswer, sent: false });
  }

  /** What to send now: a Float32Array, a control message, or null. */
  nextMessage() {
    if (this.#opening.length > 0) return this.#opening.shift();
    const change = this.#changes.find(({ sent }) => !sent);
    const waiting = (change?.position ?? this.#end) - this.#sent;
    if (waiting > 0) {
      if (this.#inFlightSeconds >= this.heldSeconds + WINDOW_S) return null;
      const start = this.#sent - this.#keptFrom;
      const size = Math.min(waiting, this.ready.max_message_bytes >> 2, (WINDOW_S / 2) * this.#floatsPerSecond);
      this.#sent += size;
      return this.#input.subarray(start, start + size);
    }
    if (change) {
      change.sent = true;
      this.#unanswered.push(change);
      return { type: "update", params: change.params };
    }
    if (!this.closing || this.#closingSent) return null;
    this.#closingSent = true;
    return this.closing;
  }

  /** The part of the server's output that is new. */
  takeAudio(samples) {
    if (this.#isOpening) return samples.subarray(0, 0);
    const repeated = this.#received - this.#arrived;
    const fresh = repeated > 0 ? samples.slice(repeated) : samples;
    this.#arrived += samples.length;
    this.#received += fresh.length;
    this.#events.advance(this.#inputFor(this.#arrived) / this.#width);
    const answered = Math.min(this.#inputFor(this.#received), this.#end);
    const neededFrom = Math.floor((answered - this.#warmup) / this.#align) * this.#align;
    if (neededFrom > this.#keptFrom) {
      this.#input = this.#input.subarray(neededFrom - this.#keptFrom);
      this.#keptFrom = neededFrom;
      this.#settleChangesBefore(neededFrom);
    }
    return fresh;
  }

  takeEvent(event) {
    this.#events.take(this.#restated(event), this.#sent / this.#width);
  }

  /** Take an `updated`, or the `error` that refuses an update. */
  takeAnswer(answer) {
    const refused = answer.type === "error";
    if (this.#isOpening) {
      if (refused)
        throw new HoplineError(answer.code, `the server came back, but refused the parameters: ${answer.message}`);
      return;
    }
    const change = this.#unanswered.shift();
    if (refused) this.#changes = this.#changes.filter((other) => other !== change);
    else change.params = { ...answer.params }; // as the server names them, since a chain's have two names each
    change.onAnswer(refused ? answer : this.#restated(answer));
  }

  /** Restate a `flushed` or `done` for the whole stream, and start a new one. Null for a replay's own flush. */
  takeClose(counts) {
    if (this.#isOpening) {
      this.#isOpening = false;
      return null;
    }
    const [samples_in, samples_out] = [this.#end / this.#width, this.#received / this.ready.output_channels];
    this.#settleChangesBefore(Infinity);
    this.#events.advance(Infinity);
    this.#events = new EventLedger(this.#onEvent);
    this.#input = new Float32Array(0);
    this.#keptFrom = this.#received = 0;
    this.closing = null;
    this.#begin();
    return { ...counts, samples_in, samples_out };
  }

  /** The floats of input in a sample, with any reference. */
  get #width() {
    return this.ready.channels + (this.ready.reference ? 1 : 0);
  }

  get #end() {
    return this.#keptFrom + this.#input.length;
  }

  get #floatsPerSecond() {
    return this.ready.sample_rate * this.#width;
  }

  get #inFlightSeconds() {
    return (this.#sent - this.#inputFor(this.#arrived)) / this.#floatsPerSecond;
  }

  #begin() {
    this.#origin = this.#sent = this.#keptFrom;
    this.#arrived = (this.#origin / this.#align) * this.#outputAlign;
    this.#closingSent = false;
    this.#events.rewind(Math.floor(this.#inputFor(this.#received) / this.#width));
  }

  #restated(message) {
    return { ...message, at_sample: message.at_sample + this.#origin / this.#width };
  }

  #settleChangesBefore(position) {
    while (this.#changes[0]?.position < position) Object.assign(this.#settledParams, this.#changes.shift().params);
  }

  #inputFor(output) {
    return Math.floor((output * this.#align) / this.#outputAlign);
  }
}

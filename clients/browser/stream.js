import { HoplineError, tell } from "./errors.js";
import { Ledger } from "./ledger.js";
import { Link } from "./link.js";

/** A live stream through a server, which outlives any one connection. */
export class Stream {
  /** Resolves when the stream is over: with the error that ended it, or with null after `end` or `close`. */
  closed;

  #ledger;
  #link;
  #listeners;
  #resolveClosed;
  #outcome; // undefined until the stream is over
  #ending = false;
  #waiting = new Set(); // the promises of `update`, `flush` and `end`
  #closingAnswer;
  #warned = new Set();
  #queue = []; // what was asked for behind a flush that is not answered yet
  #queuedBytes = 0;

  /** `reaching` has what a Link needs to find a server: `connect`, `timeoutSeconds` and `retrySeconds`. */
  constructor(connection, reaching, listeners) {
    this.#listeners = listeners;
    this.closed = new Promise((resolve) => (this.#resolveClosed = resolve));
    this.#ledger = new Ledger(connection.ready, (event) => tell(this.#listeners.onSpeech, event));
    this.#link = new Link(this.#ledger, {
      ...reaching,
      onMessage: (message) => this.#receive(message),
      onState: (state) => tell(this.#listeners.onState, state),
      onFailure: (error) => this.#finish(error),
    });
    this.#link.adopt(connection);
  }

  /** The server's `ready` message: the formats in force, `latency_ms` and `params`. */
  get ready() {
    return this.#ledger.ready;
  }

  /** "connected", "stalled", "draining", "reconnecting" or "closed". */
  get state() {
    return this.#link.state;
  }

  get reconnections() {
    return this.#link.reconnections;
  }

  /** Bytes that the network has not taken yet. A sender that is faster than real time should wait on it. */
  get bufferedAmount() {
    return this.#queuedBytes + this.#link.bufferedAmount;
  }

  /** Send a Float32Array of any length. */
  send(samples) {
    if (!(samples instanceof Float32Array)) throw new TypeError("samples must be a Float32Array");
    this.#checkOpen();
    const copy = samples.slice();
    this.#queuedBytes += copy.byteLength;
    this.#inTurn(() => {
      this.#queuedBytes -= copy.byteLength;
      this.#ledger.addAudio(copy);
    });
  }

  /** Change live parameters. If the server refuses, this rejects and the stream goes on unchanged. */
  async update(params) {
    const copy = JSON.parse(JSON.stringify(params ?? null));
    return this.#ask((onAnswer) => this.#ledger.addUpdate(copy, onAnswer));
  }

  /** Resolves once all output has come. What is sent next is a new stream. */
  flush() {
    return this.#askToClose("flush");
  }

  /** Resolves once all output has come, and closes. */
  end() {
    const done = this.#askToClose("end");
    this.#ending = true;
    return done;
  }

  /** Hang up without waiting for output. */
  close() {
    this.#finish(null);
  }

  #askToClose(type) {
    return this.#ask((onAnswer) => {
      this.#ledger.closing = { type };
      this.#closingAnswer = onAnswer;
    });
  }

  /** `enter` puts the request in the ledger, and is given the function to call with the answer. */
  #ask(enter) {
    return new Promise((resolve, reject) => {
      this.#checkOpen();
      this.#waiting.add(reject);
      const onAnswer = (answer) => {
        this.#waiting.delete(reject);
        if (answer.type === "error") reject(new HoplineError(answer.code, answer.message));
        else resolve(answer);
      };
      this.#inTurn(() => enter(onAnswer));
    });
  }

  #inTurn(action) {
    this.#queue.push(action);
    this.#advance();
  }

  #advance() {
    while (!this.#ledger.closing && this.#queue.length > 0) this.#queue.shift()();
    this.#link.transmit();
  }

  #checkOpen() {
    if (this.#ending || this.#outcome !== undefined) throw this.#whyClosed();
  }

  #whyClosed() {
    return this.#outcome ?? new HoplineError("closed", "the stream has ended");
  }

  #receive(message) {
    if (message instanceof Float32Array) this.#takeAudio(message);
    else if (["updated", "error"].includes(message.type)) this.#ledger.takeAnswer(message);
    else if (["flushed", "done"].includes(message.type)) this.#takeClose(message);
    else if (["speech_started", "speech_ended"].includes(message.type)) this.#ledger.takeEvent(message);
    else if (message.type === "warning") this.#takeWarning(message);
    this.#advance();
  }

  #takeAudio(samples) {
    const fresh = this.#ledger.takeAudio(samples);
    if (fresh.length === 0) return;
    this.#link.noteProgress();
    tell(this.#listeners.onAudio, fresh);
  }

  #takeWarning({ code, message }) {
    if (!this.#warned.has(code)) tell(this.#listeners.onWarning, { code, message }); // a replay would repeat it
    this.#warned.add(code);
  }

  #takeClose(message) {
    const counts = this.#ledger.takeClose(message);
    if (counts) this.#closingAnswer(counts);
    if (message.type === "done") this.#finish(null);
  }

  #finish(error) {
    if (this.#outcome !== undefined) return;
    this.#outcome = error;
    this.#link.close();
    for (const reject of this.#waiting) reject(this.#whyClosed());
    this.#resolveClosed(error);
  }
}

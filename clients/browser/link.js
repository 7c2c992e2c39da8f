import { HoplineError, isCurable } from "./errors.js";

const TICK_S = 0.2; // time is counted in ticks, not read off the clock, so that a stall here is not blamed on the server
const STALL_S = 1;
const FIRST_PAUSE_S = 0.05;
const LONGEST_PAUSE_S = 2;

/** Keeps a ledger connected: notices a server that is lost, silent or draining, and finds another. */
export class Link {
  reconnections = 0;

  #ledger;
  #options;
  #connection = null;
  #ticking;
  #closed = false;
  #draining = false;
  #seeking = false;
  #silentSeconds = 0;
  #outage = null; // from a loss until there is progress again: `{ seconds, cause }`
  #pauseSeconds = FIRST_PAUSE_S;
  #reported = "connected";

  /** `options` has `connect`, `timeoutSeconds`, `retrySeconds`, `onMessage`, `onState` and `onFailure`. */
  constructor(ledger, options) {
    this.#ledger = ledger;
    this.#options = options;
    this.#ticking = setInterval(() => this.#tick(), 1000 * TICK_S);
  }

  get state() {
    if (this.#closed) return "closed";
    if (!this.#connection) return "reconnecting";
    if (this.#silentSeconds > STALL_S + this.#ledger.heldSeconds) return "stalled";
    return this.#draining ? "draining" : "connected";
  }

  get bufferedAmount() {
    return this.#ledger.unsentBytes + (this.#connection?.bufferedAmount ?? 0);
  }

  adopt(connection) {
    this.#connection?.abort();
    this.#connection = connection;
    this.#draining = false;
    this.#silentSeconds = 0;
    this.#orFail(() => this.#ledger.rewind(connection.ready));
    connection.listen((message) => this.#orFail(() => this.#hear(message)));
    this.transmit();
    this.#report();
  }

  /** Send all that the ledger has due. */
  transmit() {
    for (let message; this.#connection && (message = this.#ledger.nextMessage());) this.#connection.send(message);
  }

  /** The trouble is over; the next starts with a short pause and all of the patience. */
  noteProgress() {
    this.#outage = null;
    if (!this.#seeking) this.#pauseSeconds = FIRST_PAUSE_S;
  }

  close() {
    this.#closed = true;
    clearInterval(this.#ticking);
    this.#hangUp();
  }

  #orFail(step) {
    try {
      if (!this.#closed) step();
    } catch (error) {
      this.#options.onFailure(error);
    }
  }

  #hear(message) {
    this.#silentSeconds = 0;
    if (message instanceof HoplineError) return this.#lose(message);
    if (message.type === "draining") {
      this.#draining = true;
      this.#seek();
    } else {
      this.#options.onMessage(message);
    }
    this.#report();
  }

  #tick() {
    const { timeoutSeconds, retrySeconds, onFailure } = this.#options;
    if (this.#outage) this.#outage.seconds += TICK_S;
    if (!this.#connection) {
      if (this.#outage.seconds < retrySeconds) return;
      const why = `lost the server, and could not resume within ${retrySeconds} s: ${this.#outage.cause.message}`;
      onFailure(new HoplineError("connection_lost", why, { cause: this.#outage.cause }));
    } else if (!this.#ledger.isOwed) {
      this.noteProgress();
    } else if ((this.#silentSeconds += TICK_S) > timeoutSeconds + this.#ledger.heldSeconds) {
      this.#lose(new HoplineError("connection_lost", `the server did not answer for ${timeoutSeconds} s`));
    }
    this.#report();
  }

  #lose(cause) {
    if (!isCurable(cause) || !this.#options.retrySeconds) return this.#options.onFailure(cause);
    this.#outage = { seconds: 0, ...this.#outage, cause };
    this.#hangUp();
    this.#seek();
  }

  /** Connect until a server answers. A draining one goes on working meanwhile. */
  async #seek() {
    if (this.#seeking) return;
    this.#seeking = true;
    let next = null;
    while (!next && (await this.#pause())) {
      try {
        next = await this.#options.connect();
      } catch (error) {
        if (this.state === "reconnecting") this.#lose(error);
      }
    }
    this.#seeking = false;
    if (this.#closed) return next?.abort();
    this.reconnections++;
    this.adopt(next);
  }

  /** Wait until the next attempt is due. False if there is to be none. */
  async #pause() {
    // Spread out, or all the clients of a lost server would come back at the same instant.
    await new Promise((resolve) => setTimeout(resolve, 1000 * this.#pauseSeconds * (1 - Math.random() / 2)));
    this.#pauseSeconds = Math.min(2 * this.#pauseSeconds, LONGEST_PAUSE_S);
    return !this.#closed;
  }

  #hangUp() {
    this.#connection?.abort();
    this.#connection = null;
    this.#report();
  }

  #report() {
    if (this.state !== this.#reported) this.#options.onState((this.#reported = this.state));
  }
}

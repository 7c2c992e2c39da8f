import { HoplineError } from "./errors.js";

/** One WebSocket to /v1/stream. */
export class Stream {
  /** The server's `ready` message: the formats in force, `latency_ms` and `params`. */
  ready;
  /** Resolves when the connection has closed: with the error that ended it, or with null after `end` or `close`. */
  closed;

  #socket;
  #onAudio;
  #waiting = []; // the server answers control messages in order
  #ending = false;
  #outcome; // undefined until the way that the stream ends is known

  static async open(url, subprotocols, onAudio = () => {}) {
    const stream = new Stream(new WebSocket(url, subprotocols), onAudio);
    stream.ready = await stream.#answer();
    if ([stream.ready.encoding, stream.ready.output_encoding].includes("codes")) {
      stream.close();
      throw new HoplineError("invalid_parameter", "this client carries audio only, and these parameters ask for codes");
    }
    return stream;
  }

  constructor(socket, onAudio) {
    this.#socket = socket;
    this.#onAudio = onAudio;
    socket.binaryType = "arraybuffer";
    socket.onmessage = ({ data }) => this.#receive(data);
    this.closed = new Promise((resolve) => {
      socket.onclose = ({ code }) => resolve(this.#finish(code));
    });
  }

  /** Bytes that the network has not taken yet. A sender that is faster than real time should wait on it. */
  get bufferedAmount() {
    return this.#socket.bufferedAmount;
  }

  /** Send a Float32Array of any length. An empty one keeps a quiet stream open. */
  send(samples) {
    if (!(samples instanceof Float32Array)) throw new TypeError("samples must be a Float32Array");
    this.#checkOpen();
    const most = Math.floor(this.ready.max_message_bytes / samples.BYTES_PER_ELEMENT);
    for (let start = 0; start === 0 || start < samples.length; start += most) {
      this.#socket.send(samples.subarray(start, start + most));
    }
  }

  /** Change live parameters. If the server refuses, this rejects and the stream goes on unchanged. */
  update(params) {
    return this.#ask({ type: "update", params });
  }

  /** Resolves once all output has come. What is sent next is a new stream. */
  flush() {
    return this.#ask({ type: "flush" });
  }

  /** Resolves once all output has come, and closes. */
  end() {
    const done = this.#ask({ type: "end" });
    this.#ending = true;
    return done;
  }

  /** Hang up without waiting for output. */
  close() {
    this.#outcome ??= null;
    this.#socket.close();
    this.#rejectWaiting();
  }

  async #ask(message) {
    this.#checkOpen();
    this.#socket.send(JSON.stringify(message));
    return this.#answer();
  }

  #answer() {
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }));
  }

  #checkOpen() {
    if (this.#ending || this.#outcome !== undefined) throw this.#whyClosed();
  }

  #whyClosed() {
    return this.#outcome ?? new HoplineError("closed", "the stream has ended");
  }

  #receive(data) {
    if (data instanceof ArrayBuffer) return this.#onAudio(new Float32Array(data));
    const message = JSON.parse(data);
    if (message.type === "error") {
      const error = new HoplineError(message.code, message.message);
      if (message.fatal) this.#outcome = error;
      else this.#waiting.shift()?.reject(error);
    } else if (["ready", "updated", "flushed", "done"].includes(message.type)) {
      if (message.type === "done") this.#outcome = null;
      this.#waiting.shift()?.resolve(message);
    }
  }

  #finish(closeCode) {
    if (this.#outcome === undefined) {
      this.#outcome = this.ready
        ? new HoplineError("connection_lost", `the connection to the server was lost (close code ${closeCode})`)
        : new HoplineError("refused", "the stream was refused: the server is full, or a proxy blocks WebSockets");
    }
    this.#rejectWaiting();
    return this.#outcome;
  }

  #rejectWaiting() {
    for (const { reject } of this.#waiting.splice(0)) reject(this.#whyClosed());
  }
}

import { HoplineError } from "./errors.js";

const TOO_LARGE = 1009;

/** One WebSocket to /v1/stream. What it hears is a Float32Array, a control message or, last of all, a HoplineError. */
export class Connection {
  ready;

  #socket;
  #unheard = [];
  #listener = (message) => this.#unheard.push(message);
  #keepingAlive;

  static async open(url, subprotocols, timeoutSeconds) {
    const Socket = globalThis.WebSocket ?? (await import("ws")).WebSocket; // Node has its own from version 22
    const connection = new Connection(new Socket(url, subprotocols));
    try {
      await connection.#greet(timeoutSeconds);
    } catch (error) {
      connection.abort();
      throw error;
    }
    return connection;
  }

  constructor(socket) {
    this.#socket = socket;
    socket.binaryType = "arraybuffer";
    socket.onmessage = ({ data }) => this.#listener(parse(data));
    socket.onerror = () => {}; // `close` follows, but in Node an error that nobody hears ends the process
    socket.onclose = ({ code }) => this.#listener(this.#whyClosed(code));
  }

  get bufferedAmount() {
    return this.#socket.bufferedAmount;
  }

  /** Give `listener` all that has come since `ready`, and all that follows. */
  listen(listener) {
    this.#listener = listener;
    for (const message of this.#unheard.splice(0)) this.#listener(message);
  }

  send(message) {
    if (this.#socket.readyState !== this.#socket.OPEN) return;
    this.#socket.send(message instanceof Float32Array ? message : JSON.stringify(message));
  }

  /** Hang up, and hear nothing more. */
  abort() {
    clearInterval(this.#keepingAlive);
    this.#listener = () => {};
    this.#socket.close();
    this.#socket.terminate?.(); // `ws` would wait half a minute for a frozen server's reply
  }

  async #greet(timeoutSeconds) {
    const keep = this.#listener;
    const greeting = await new Promise((resolve) => {
      const silence = new HoplineError("unreachable", `the server did not answer within ${timeoutSeconds} s`);
      const timer = setTimeout(resolve, 1000 * timeoutSeconds, silence);
      this.#listener = (message) => {
        clearTimeout(timer);
        this.#listener = keep;
        resolve(message);
      };
    });
    if (greeting instanceof HoplineError) throw greeting;
    if (greeting.type !== "ready") throw notHopline();
    if ([greeting.encoding, greeting.output_encoding].includes("codes")) {
      throw new HoplineError("invalid_parameter", "this client carries audio only, and these parameters ask for codes");
    }
    this.ready = greeting;
    this.#keepingAlive = setInterval(() => this.send(new Float32Array(0)), (1000 * greeting.idle_timeout_s) / 4);
  }

  #whyClosed(code) {
    if (code === TOO_LARGE) return new HoplineError("message_too_large", "a message was over the server's size limit");
    return this.ready
      ? new HoplineError("connection_lost", `the connection to the server was lost (close code ${code})`)
      : new HoplineError("refused", "the stream was refused: the server is full, or a proxy blocks WebSockets");
  }
}

function parse(data) {
  try {
    if (typeof data !== "string") return new Float32Array(data);
    const message = JSON.parse(data);
    return message.type === "error" && message.fatal ? new HoplineError(message.code, message.message) : message;
  } catch {
    return notHopline();
  }
}

const notHopline = () => new HoplineError("protocol_error", "the server does not speak Hopline's protocol");

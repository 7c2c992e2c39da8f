/** Hopline's client for browsers and Node. docs/browser.md describes it. */

import { Connection } from "./connection.js";
import { errorFromBody, HoplineError } from "./errors.js";
import { Microphone } from "./microphone.js";
import { Stream } from "./stream.js";
import { upload } from "./upload.js";

export { HoplineError };

export class Hopline {
  #url;
  #patience;
  #headers = {};
  #subprotocols = [];

  /** `url` is the server's http(s) address, which may have a path or be relative to the page. */
  constructor(url, { apiKey, retrySeconds = 30, timeoutSeconds = 10 } = {}) {
    if (!(retrySeconds >= 0 && timeoutSeconds > 0 && timeoutSeconds <= 3600)) {
      throw new RangeError("retrySeconds must be 0 or more, and timeoutSeconds above 0 and at most 3600");
    }
    this.#patience = { retrySeconds, timeoutSeconds };
    this.#url = new URL(url, globalThis.location?.href);
    this.#url.pathname = this.#url.pathname.replace(/\/?$/, "/");
    if (!apiKey) return;
    if (/[^\x20-\x7e]/.test(apiKey)) throw new HoplineError("unauthorized", "an API key must be printable ASCII");
    this.#headers = { Authorization: `Bearer ${apiKey}` };
    // A WebSocket cannot set headers, and a subprotocol cannot hold the parentheses that this encoding leaves.
    this.#subprotocols = ["bearer", encodeURIComponent(apiKey).replaceAll("(", "%28").replaceAll(")", "%29")];
  }

  /** Each pipeline's `name`, `description`, `events` and `params`, a JSON schema. */
  async pipelines() {
    const response = await this.#get("v1/pipelines", { headers: this.#headers }).catch(async () => {
      throw await this.#whyUnreadable();
    });
    if (!response.ok) throw errorFromBody(response.status, await response.text());
    return response.json();
  }

  /** Process a File or Blob, and return the result as a File. */
  async process(file, { pipeline = "denoise", params, format, onProgress, onWarning, signal } = {}) {
    const url = this.#address("v1/process", { ...params, pipeline, format });
    return this.#explained(upload(url, file, { headers: this.#headers, onProgress, onWarning, signal }));
  }

  /** The stretches of speech in a file, each with its `channel`, and its `start` and `end` in seconds. */
  async segments(file, { pipeline = "denoise", params, onProgress, onWarning, signal } = {}) {
    const url = this.#address("v1/segments", { ...params, pipeline });
    const answer = await this.#explained(upload(url, file, { headers: this.#headers, onProgress, onWarning, signal }));
    return JSON.parse(await answer.text());
  }

  /** Open a stream of interleaved float samples. `listeners` are `onAudio`, `onSpeech`, `onWarning` and `onState`. */
  async stream({ sampleRate, channels = 1, reference = false, pipeline = "denoise", params, ...listeners }) {
    const events = listeners.onSpeech ? { events: "speech" } : {};
    const query = { ...params, ...events, pipeline, sample_rate: sampleRate, channels, encoding: "f32le" };
    if (reference) query.reference = true;
    const url = this.#address("v1/stream", query);
    url.protocol = url.protocol.replace("http", "ws");
    const connect = () => this.#explained(Connection.open(url, this.#subprotocols, this.#patience.timeoutSeconds));
    return new Stream(await connect(), { connect, ...this.#patience }, listeners);
  }

  /** Ask for the microphone. Nothing is sent until its `use` names a pipeline. */
  microphone(options = {}) {
    return Microphone.open(this, options);
  }

  #address(path, query = {}) {
    const url = new URL(path, this.#url);
    url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
    return url;
  }

  #get(path, options) {
    const signal = AbortSignal.timeout(Math.ceil(1000 * this.#patience.timeoutSeconds));
    return fetch(this.#address(path), { ...options, signal });
  }

  /** A browser hides why a connection was refused, so ask again in ways whose answers can be read. */
  async #explained(attempt) {
    try {
      return await attempt;
    } catch (error) {
      if (error.code !== "refused") throw error;
      await this.pipelines();
      const readiness = await this.#get("readyz").catch(() => null);
      throw readiness?.status === 503 ? errorFromBody(503, await readiness.text()) : error;
    }
  }

  /** A server that does not allow this origin looks the same as none at all, except to a request that reads nothing. */
  async #whyUnreadable() {
    const isForeign = globalThis.location && this.#url.origin !== location.origin;
    return isForeign && (await this.#get("healthz", { mode: "no-cors" }).then(Boolean, () => false))
      ? new HoplineError("origin_not_allowed", `add ${location.origin} to the server's HOPLINE_ALLOWED_ORIGINS`)
      : new HoplineError("unreachable", `no server answers at ${this.#url}`);
  }
}

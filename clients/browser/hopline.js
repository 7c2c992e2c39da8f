/** Hopline's client for browsers. docs/browser.md describes it. */

import { errorFromBody, HoplineError } from "./errors.js";
import { Microphone } from "./microphone.js";
import { Stream } from "./stream.js";
import { upload } from "./upload.js";

export { HoplineError };

export class Hopline {
  #url;
  #headers = {};
  #subprotocols = [];

  /** `url` is the server's http(s) address, which may have a path or be relative to the page. */
  constructor(url, { apiKey } = {}) {
    this.#url = new URL(url, location.href);
    this.#url.pathname = this.#url.pathname.replace(/\/?$/, "/");
    if (!apiKey) return;
    if (/[^\x20-\x7e]/.test(apiKey)) throw new HoplineError("unauthorized", "an API key must be printable ASCII");
    this.#headers = { Authorization: `Bearer ${apiKey}` };
    // A WebSocket cannot set headers, and a subprotocol cannot hold the parentheses that this encoding leaves.
    this.#subprotocols = ["bearer", encodeURIComponent(apiKey).replaceAll("(", "%28").replaceAll(")", "%29")];
  }

  /** Each pipeline's `name`, `description` and `params`, a JSON schema. */
  async pipelines() {
    const response = await fetch(this.#address("v1/pipelines"), { headers: this.#headers }).catch(async () => {
      throw await this.#whyUnreadable();
    });
    if (!response.ok) throw errorFromBody(response.status, await response.text());
    return response.json();
  }

  /** Process a File or Blob, and return the result as a Blob. */
  async process(file, { pipeline = "denoise", params, format = "wav", onProgress, signal } = {}) {
    const url = this.#address("v1/process", { ...params, pipeline, format });
    return this.#explained(upload(url, file, { headers: this.#headers, onProgress, signal }));
  }

  /** Open a stream of interleaved float samples. `onAudio` is given each piece of output. */
  async stream({ sampleRate, channels = 1, pipeline = "denoise", params, onAudio }) {
    const query = { ...params, pipeline, sample_rate: sampleRate, channels, encoding: "f32le" };
    const url = this.#address("v1/stream", query);
    url.protocol = url.protocol.replace("http", "ws");
    return this.#explained(Stream.open(url, this.#subprotocols, onAudio));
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

  /** A browser hides why a connection was refused, so ask again in a way whose answer can be read. */
  async #explained(attempt) {
    try {
      return await attempt;
    } catch (error) {
      if (error.code === "refused") await this.pipelines();
      throw error;
    }
  }

  /** A server that does not allow this origin looks the same as none at all, except to a request that reads nothing. */
  async #whyUnreadable() {
    const answers = await fetch(this.#address("healthz"), { mode: "no-cors" }).then(Boolean, () => false);
    return answers && this.#url.origin !== location.origin
      ? new HoplineError("origin_not_allowed", `add ${location.origin} to the server's HOPLINE_ALLOWED_ORIGINS`)
      : new HoplineError("unreachable", `no server answers at ${this.#url}`);
  }
}

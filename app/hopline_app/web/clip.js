/** A piece of audio to compare, and its trips to the server. */

import { HoplineError } from "../client/hopline.js";
import { byId } from "./dom.js";
import { MOST_FILE_BYTES } from "./limits.js";
import { readWav } from "./wav.js";

export class Clip {
  #file;

  /** `before` is the file as WAV, where that is already at hand. */
  constructor(file, { title = file.name, stem = file.name.replace(/(.)\.[^.]*$/, "$1"), before = null } = {}) {
    checkSize(file.size);
    this.#file = file;
    Object.assign(this, { title, stem, before, after: null, pipeline: null });
  }

  /** Set `after` to the result of the controls' pipeline, showing progress. */
  async process(hopline, controls, signal) {
    // The server decodes the original too: it reads more formats than a browser, and the two sides then line up.
    this.before ??= await this.#upload(hopline, { pipeline: "passthrough" }, "Reading the audio", signal);
    const { buffer } = await readWav(this.before, 16);
    signal.throwIfAborted();
    controls.fitTo(buffer.sampleRate);
    const { pipeline, params } = controls;
    this.after = await this.#upload(hopline, { pipeline, params }, "Processing", signal);
    this.pipeline = pipeline;
  }

  #upload(hopline, settings, work, signal) {
    const tooLarge = new AbortController();
    const onProgress = ({ phase, loaded, total }) => {
      byId("progress-label").textContent = `${{ upload: "Uploading", process: work, download: "Receiving" }[phase]}…`;
      if (phase === "process" || !total) byId("progress").removeAttribute("value");
      else byId("progress").value = loaded / total;
      // A small compressed file can hold hours.
      if (Math.max(loaded, total) > MOST_FILE_BYTES) tooLarge.abort(sizeError());
    };
    onProgress({ phase: "upload", loaded: 0, total: this.#file.size });
    return hopline.process(this.#file, { ...settings, onProgress, signal: AbortSignal.any([signal, tooLarge.signal]) });
  }
}

function checkSize(bytes) {
  if (bytes > MOST_FILE_BYTES) throw sizeError();
}

function sizeError() {
  const limit = `the limit is ${MOST_FILE_BYTES / 1e6} MB, before or after decoding`;
  return new HoplineError("file_too_large", `${limit}; the command “hopline process” takes longer files`);
}

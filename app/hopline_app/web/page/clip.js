/** A piece of audio to compare, and its trips to the server. */

import { HoplineError } from "../../client/hopline.js";
import { MOST_FILE_BYTES } from "./limits.js";
import { Result } from "./result.js";
import { Speech } from "./speech.js";
import { readWav } from "../sound/wav.js";

export class Clip {
  #file;
  #original; // as WAV: `{ file, warnings }`
  #finding;

  /** A recording that the page made has a `number`, and is WAV already. With `hasAgent`, channel 1 is the reference. */
  constructor(file, { title = file.name, stem = file.name.replace(/(.)\.[^.]*$/, "$1"), number, hasAgent } = {}) {
    Object.assign(this, { title, stem, number, hasAgent, isRecording: number !== undefined });
    this.#file = file;
    this.#original = this.isRecording ? { file, warnings: [] } : null;
  }

  /** Call it before `process`. `job` is `{ hopline, onWork, signal }`. */
  async sampleRate(job) {
    if (this.#file.size > MOST_FILE_BYTES) throw sizeError();
    // The server decodes the original too: it reads more formats than a browser, and the two sides then line up.
    this.#original ??= await upload(this.#file, { pipeline: "passthrough" }, "Reading the audio", job);
    return (await readWav(this.#original.file, 16)).buffer.sampleRate;
  }

  async process(settings, job) {
    const request = this.#request(settings);
    const heard = await upload(this.#sound, request, "Processing", job);
    const kept = this.#outgrowsWav
      ? await upload(this.#file, { ...request, format: "same" }, "Rebuilding the file", job)
      : heard;
    const sounds = { before: this.#original.file, after: heard.file };
    return Result.read({ clip: this, settings, sounds, download: kept.file, warnings: kept.warnings });
  }

  /** Where these settings hear speech in a clip that has been processed. */
  async findSpeech(settings, hopline) {
    this.#finding?.abort();
    const { signal } = (this.#finding = new AbortController());
    const stretches = await hopline.segments(this.#sound, { ...this.#request(settings), signal });
    return new Speech(stretches.filter(({ channel }) => !(this.hasAgent && channel)));
  }

  #request({ pipeline, params, takesReference }) {
    return { pipeline, params: { ...params, ...(this.hasAgent && takesReference && { reference_channel: 1 }) } };
  }

  /** What WAV cannot hold, such as a video's picture, comes back in the file's own container. */
  get #outgrowsWav() {
    return this.#original.warnings.some(({ code }) => code === "left_out");
  }

  get #sound() {
    return this.#outgrowsWav ? this.#original.file : this.#file;
  }
}

async function upload(file, request, work, { hopline, onWork, signal }) {
  const tooLarge = new AbortController();
  const onProgress = ({ phase, loaded, total }) => {
    const label = { upload: "Uploading", process: work, download: "Receiving" }[phase];
    onWork({ label, share: phase === "process" || !total ? null : loaded / total });
    // A small compressed file can hold hours.
    if (Math.max(loaded, total) > MOST_FILE_BYTES) tooLarge.abort(sizeError());
  };
  onProgress({ phase: "upload", loaded: 0, total: file.size });
  const warnings = [];
  const options = { onProgress, onWarning: (warning) => warnings.push(warning) };
  const either = AbortSignal.any([signal, tooLarge.signal]);
  return { file: await hopline.process(file, { ...request, ...options, signal: either }), warnings };
}

function sizeError() {
  const limit = `the limit is ${MOST_FILE_BYTES / 1e6} MB, before or after decoding`;
  return new HoplineError("file_too_large", `${limit}; the command “hopline process” takes longer files`);
}

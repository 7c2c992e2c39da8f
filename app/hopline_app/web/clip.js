/** A piece of audio to compare, and its trips to the server. */

import { HoplineError } from "../client/hopline.js";
import { MOST_FILE_BYTES } from "./limits.js";
import { Result } from "./result.js";
import { Speech } from "./speech.js";
import { readWav } from "./wav.js";

export class Clip {
  #file;
  #original; // as WAV: `{ file, warnings }`

  /** A recording that the page made is WAV already. */
  constructor(file, { title = file.name, stem = file.name.replace(/(.)\.[^.]*$/, "$1"), isRecording = false } = {}) {
    this.#file = file;
    this.#original = isRecording ? { file, warnings: [] } : null;
    Object.assign(this, { title, stem, isRecording });
  }

  /** The Result of the controls as they are once the clip's rate is known. `job` is `{ hopline, onWork, signal }`. */
  async process(controls, job) {
    if (this.#file.size > MOST_FILE_BYTES) throw sizeError();
    // The server decodes the original too: it reads more formats than a browser, and the two sides then line up.
    const original = (this.#original ??= await upload(
      this.#file,
      { pipeline: "passthrough" },
      "Reading the audio",
      job,
    ));
    const { buffer } = await readWav(original.file, 16);
    job.signal.throwIfAborted();
    controls.fitTo(buffer.sampleRate);
    const { settings } = controls;
    const request = { pipeline: settings.pipeline, params: settings.params };

    const heard = await upload(this.#sound, request, "Processing", job);
    const kept = this.#outgrowsWav
      ? await upload(this.#file, { ...request, format: "same" }, "Rebuilding the file", job)
      : heard;
    const sounds = { before: original.file, after: heard.file };
    return Result.read(sounds, { clip: this, settings, download: kept.file, warnings: kept.warnings });
  }

  /** Where these settings hear speech in a clip that has been processed. */
  async findSpeech({ pipeline, params }, { hopline, signal }) {
    return new Speech(await hopline.segments(this.#sound, { pipeline, params, signal }));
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

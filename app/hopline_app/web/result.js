import { clock } from "./format.js";
import { MOST_PREVIEW_SAMPLES } from "./limits.js";
import { readWav } from "./wav.js";

/** A clip as certain settings left it. */
export class Result {
  clip;
  settings;
  /** `{ before, after }` as AudioBuffers, of the start alone if the clip is long. */
  buffers;
  /** A File of the whole result. */
  download;
  /** What the visitor should know about it, each with a `message`. */
  warnings = [];
  /** Why this is not what `settings` alone would make of the clip, if it is not. */
  caveat = null;
  /** A Speech, or an Error if it could not be had. Null until then. */
  speech = null;

  /** `before` and `after` are WAV. */
  static async read({ before, after }, members) {
    const [input, output] = await Promise.all([before, after].map((wav) => readWav(wav, MOST_PREVIEW_SAMPLES)));
    const result = Object.assign(new Result(), members, { buffers: { before: input.buffer, after: output.buffer } });
    if (!input.isWhole) {
      const message = `the page shows and plays its first ${clock(input.buffer.duration)}; the download has all of it`;
      result.warnings = [...result.warnings, { message }];
    }
    return result;
  }

  get fileName() {
    const suffix = this.download.name.split(".").at(-1);
    return `${this.clip.stem}-${this.settings.pipeline.replaceAll(",", "-")}.${suffix}`;
  }

  /** Why it is out of date beside these settings, or null if they would make the same. */
  outdatedBy(settings) {
    return this.caveat ?? (this.settings.equals(settings) ? null : "The settings have changed.");
  }
}

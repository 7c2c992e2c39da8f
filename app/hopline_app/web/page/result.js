import { clock } from "../shared/format.js";
import { clippedShare } from "../sound/levels.js";
import { readWav } from "../sound/wav.js";
import { MOST_PREVIEW_SAMPLES } from "./limits.js";

const AUDIBLE_CLIPPING = 1e-4;

/** A clip as certain settings left it. It never changes. */
export class Result {
  clip;
  settings;
  /** `{ before, after }` as WAV. */
  sounds;
  /** The same as AudioBuffers, of the start alone if the clip is long. */
  buffers;
  /** A File of the whole result. */
  download;
  /** What the visitor should know about it, each with a `message`. */
  warnings = [];
  /** Why this is not what `settings` alone would make of the clip, if it is not. */
  caveat = null;
  /** A Speech, or an Error if it could not be had. Null until then. */
  speech = null;

  static async read(members) {
    const result = await new Result().with(members).decoded();
    return result.with({ warnings: [...result.warnings, ...result.#remarks().map((message) => ({ message }))] });
  }

  with(changes) {
    return Object.assign(new Result(), this, changes);
  }

  async decoded() {
    const read = (side) => readWav(this.sounds[side], MOST_PREVIEW_SAMPLES, this.clip.hasAgent ? 1 : Infinity);
    const [before, after] = await Promise.all([read("before"), read("after")]);
    return this.with({ buffers: { before: before.buffer, after: after.buffer }, isWhole: before.isWhole });
  }

  get suffix() {
    return this.download.name.split(".").at(-1);
  }

  get fileName() {
    return `${this.clip.stem}-${this.settings.pipeline.replaceAll(",", "-")}.${this.suffix}`;
  }

  /** Why it is out of date beside these settings, or null if they would make the same. */
  outdatedBy(settings) {
    return this.caveat ?? (this.settings.equals(settings) ? null : "The settings have changed.");
  }

  #remarks() {
    const { before, after } = this.buffers;
    const [input, output] = [before, after].map(clippedShare);
    return [
      !this.isWhole && `the page shows and plays its first ${clock(before.duration)}; the download has all of it`,
      this.clip.isRecording && input > AUDIBLE_CLIPPING && "the microphone clipped; turn it down, or move away from it",
      output > input + AUDIBLE_CLIPPING && "the result clips; lower the gain",
      this.settings.takesReference &&
        !this.clip.hasAgent &&
        "echo needs the agent's audio, so here it removes nothing; “hopline process” takes that as --reference",
    ].filter(Boolean);
  }
}

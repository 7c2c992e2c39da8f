/** Where a pipeline heard speech, and the lane that shows it along the pictures' time axis. */

import { byId, element } from "./dom.js";

/** Stretches `{ start, end }` in seconds, in which any channel has speech. One that is still open ends at Infinity. */
export class Speech {
  #stretches;
  #open = new Map(); // by channel

  constructor(stretches = []) {
    this.#stretches = stretches;
  }

  get isOpen() {
    return this.#open.size > 0;
  }

  take({ type, at_sample, channel }, sampleRate) {
    const seconds = at_sample / sampleRate;
    if (type === "speech_started") {
      this.#stretches.push({ start: seconds, end: Infinity });
      this.#open.set(channel, this.#stretches.at(-1));
    } else {
      this.#open.get(channel).end = seconds;
      this.#open.delete(channel);
    }
  }

  /** Fill the lane with what lies between two times. */
  draw(from, to) {
    const share = (seconds) => (100 * (Math.min(Math.max(seconds, from), to) - from)) / (to - from);
    const marks = this.#stretches
      .filter(({ start, end }) => end > from && start < to)
      .map(({ start, end }) => {
        const title = `Speech from ${start.toFixed(1)} to ${Math.min(end, to).toFixed(1)} s`;
        const mark = element("span", { role: "img", title });
        Object.assign(mark.style, { left: `${share(start)}%`, right: `${100 - share(end)}%` });
        return mark;
      });
    byId("speech").replaceChildren(...marks);
  }
}

/** Say in the lane why it has no marks. */
export function explainLane(text) {
  byId("speech").textContent = text;
}

export const unmarked = ({ pipeline }) => `${pipeline} does not mark speech`;

/** Where a pipeline heard speech, and the lane that shows it along the pictures' time axis. */

import { byId, element } from "./dom.js";
import { channelsOf } from "./levels.js";

/** Stretches `{ start, end }` in seconds, in which any channel has speech. One that is still open ends at Infinity. */
export class Speech {
  #stretches = [];
  #open = new Map(); // by channel
  #sampleRate;

  constructor(sampleRate) {
    this.#sampleRate = sampleRate;
  }

  /** An upload has no events, so this streams an AudioBuffer through the same settings. */
  static async find(hopline, buffer, { pipeline, params }, signal) {
    const { sampleRate, numberOfChannels: channels, length } = buffer;
    const speech = new Speech(sampleRate);
    const onSpeech = (event) => speech.take(event);
    const stream = await hopline.stream({ sampleRate, channels, pipeline, params, onSpeech });
    try {
      for (let start = 0; start < length; start += sampleRate) {
        signal.throwIfAborted();
        stream.send(interleave(channelsOf(buffer).map((samples) => samples.subarray(start, start + sampleRate))));
        while (stream.bufferedAmount > 0 && stream.state !== "closed") await new Promise((go) => setTimeout(go, 10));
      }
      await stream.end();
      return speech;
    } finally {
      stream.close();
    }
  }

  get isOpen() {
    return this.#open.size > 0;
  }

  take({ type, at_sample, channel }) {
    const seconds = at_sample / this.#sampleRate;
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
      .filter(({ end }) => end > from)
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

function interleave(channels) {
  const all = new Float32Array(channels.length * channels[0].length);
  for (let i = 0; i < all.length; i++) all[i] = channels[i % channels.length][Math.floor(i / channels.length)];
  return all;
}

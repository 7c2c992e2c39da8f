/** A picture of sound on the mel scale: a whole signal at once, or a live one that scrolls. */

import { Spectrum } from "./spectrum.js";

const COLUMNS = 800;
const ROWS = 200;
const LIVE_COLUMNS_PER_S = 100;
export const LIVE_SPAN_S = COLUMNS / LIVE_COLUMNS_PER_S;
const RANGE_DB = 66;
const HIGHEST_HZ = 24000;
const MOST_FRAMES_PER_COLUMN = 3;

// From silence to the loudest, rising steadily in lightness.
const COLOURS = [
  [8, 11, 22],
  [24, 28, 72],
  [38, 66, 128],
  [28, 124, 150],
  [62, 190, 160],
  [200, 232, 128],
  [255, 252, 224],
];
const PALETTE = Uint32Array.from({ length: 256 }, (_, shade) => {
  const at = (shade / 256) * (COLOURS.length - 1);
  const [from, to] = COLOURS.slice(Math.floor(at));
  const rgba = Uint8ClampedArray.of(...from.map((value, i) => value + (to[i] - value) * (at % 1)), 255);
  return new Uint32Array(rgba.buffer)[0];
});

const mel = (hz) => Math.log1p(hz / 700);
const topHz = (sampleRate) => Math.min(sampleRate / 2, HIGHEST_HZ);

/** How far up the picture a frequency lies, from 0 to 1. */
export const heightOf = (hz, sampleRate) => mel(hz) / mel(topHz(sampleRate));

export class Spectrogram {
  #context;
  #image = new ImageData(COLUMNS, ROWS);
  #pixels = new Uint32Array(this.#image.data.buffer);
  #spectrum;
  #edges; // of the rows, in bins
  #brightestDb;
  #hop;
  #unframed = new Float32Array(0);
  #oldest = 0; // the image is a ring of columns, and this one is drawn at the left

  constructor(canvas, sampleRate, brightestDb) {
    this.#context = Object.assign(canvas, { width: COLUMNS, height: ROWS }).getContext("2d");
    this.#spectrum = new Spectrum(sampleRate);
    this.#brightestDb = brightestDb;
    this.#hop = Math.round(sampleRate / LIVE_COLUMNS_PER_S);
    const hzAt = (row) => 700 * Math.expm1((row / ROWS) * mel(topHz(sampleRate)));
    this.#edges = Float64Array.from({ length: ROWS + 1 }, (_, row) => (hzAt(row) / sampleRate) * this.#spectrum.size);
  }

  /** Fill the picture with a whole signal, its channels averaged in power. */
  fill(channels) {
    const size = this.#spectrum.size;
    const span = channels[0].length / COLUMNS;
    const frames = Math.min(Math.ceil(span / size), MOST_FRAMES_PER_COLUMN);
    const mean = new Float32Array(size / 2 + 1);
    for (let column = 0; column < COLUMNS; column++) {
      for (let frame = 0; frame < frames; frame++) {
        for (const samples of channels) {
          const power = this.#spectrum.power(samples, Math.round((column + (frame + 0.5) / frames) * span - size / 2));
          for (let bin = 0; bin < mean.length; bin++) mean[bin] += power[bin] / (frames * channels.length);
        }
      }
      this.#addColumn(mean);
      mean.fill(0);
    }
    this.paint();
  }

  /** Add live samples at the right. They show at the next `paint`. */
  push(samples) {
    const all = new Float32Array(this.#unframed.length + samples.length);
    all.set(this.#unframed);
    all.set(samples, this.#unframed.length);
    let start = 0;
    for (; start + this.#spectrum.size <= all.length; start += this.#hop)
      this.#addColumn(this.#spectrum.power(all, start));
    this.#unframed = all.subarray(start);
  }

  paint() {
    this.#context.putImageData(this.#image, -this.#oldest, 0);
    this.#context.putImageData(this.#image, COLUMNS - this.#oldest, 0);
  }

  #addColumn(power) {
    for (let row = 0; row < ROWS; row++) {
      const db = 10 * Math.log10(meanBetween(power, this.#edges[row], this.#edges[row + 1]));
      const shade = Math.max(0, Math.min(255, Math.round(255 * (1 + (db - this.#brightestDb) / RANGE_DB))));
      this.#pixels[(ROWS - 1 - row) * COLUMNS + this.#oldest] = PALETTE[shade];
    }
    this.#oldest = (this.#oldest + 1) % COLUMNS;
  }
}

/** Low rows are narrower than a bin, and are interpolated; high rows span several. */
function meanBetween(power, low, high) {
  const points = Math.ceil(high - low);
  let sum = 0;
  for (let point = 0; point < points; point++) {
    const at = low + ((point + 0.5) / points) * (high - low);
    const bin = Math.floor(at);
    sum += power[bin] + (power[bin + 1] - power[bin]) * (at - bin);
  }
  return sum / points;
}

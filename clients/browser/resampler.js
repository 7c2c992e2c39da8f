const ZERO_CROSSINGS = 24; // on each side of the kernel's centre
const STEPS = 256; // of the table, between two crossings
const PASSED = 0.92; // of the lower rate's band; the kernel rolls off around this

// One side of a Blackman-windowed sinc.
const KERNEL = Float32Array.from({ length: ZERO_CROSSINGS * STEPS + 2 }, (_, step) => {
  const angle = (Math.PI * step) / STEPS;
  const taper = 0.42 + 0.5 * Math.cos(angle / ZERO_CROSSINGS) + 0.08 * Math.cos((2 * angle) / ZERO_CROSSINGS);
  return step === 0 ? 1 : (taper * Math.sin(angle)) / angle;
});

/** Changes the rate of a mono stream. Not every browser will join a microphone to a context of another rate. */
export class Resampler {
  #stride; // input samples for each output sample
  #scale;
  #reach;
  #kept;
  #position;

  constructor(fromRate, toRate) {
    this.#stride = fromRate / toRate;
    this.#scale = PASSED * Math.min(1, toRate / fromRate);
    this.#reach = ZERO_CROSSINGS / this.#scale;
    this.#kept = new Float32Array(Math.ceil(this.#reach));
    this.#position = this.#kept.length;
  }

  /** The output that `samples` completes. */
  push(samples) {
    if (this.#stride === 1) return samples;
    const input = new Float32Array(this.#kept.length + samples.length);
    input.set(this.#kept);
    input.set(samples, this.#kept.length);
    const count = Math.max(0, Math.ceil((input.length - this.#reach - this.#position) / this.#stride));
    const output = new Float32Array(count).map((_, i) => this.#valueAt(input, this.#position + i * this.#stride));
    const next = this.#position + count * this.#stride;
    const spent = Math.floor(next - this.#reach);
    [this.#kept, this.#position] = [input.subarray(spent), next - spent];
    return output;
  }

  #valueAt(input, position) {
    let sum = 0;
    for (let i = Math.ceil(position - this.#reach); i < Math.min(position + this.#reach, input.length); i++) {
      const at = Math.abs(i - position) * this.#scale * STEPS;
      const step = Math.floor(at);
      sum += input[i] * (KERNEL[step] + (KERNEL[step + 1] - KERNEL[step]) * (at - step));
    }
    return sum * this.#scale;
  }
}

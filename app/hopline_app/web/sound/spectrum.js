/** Power spectra of Hann-windowed frames of about 30 ms, by a radix-2 FFT. */
export class Spectrum {
  size;
  #window;
  #reversed;
  #cos;
  #sin;
  #real;
  #imaginary;
  #power;

  constructor(sampleRate) {
    const bits = Math.round(Math.log2(0.032 * sampleRate));
    const size = (this.size = 2 ** bits);
    const table = (entry) => Float32Array.from({ length: size }, (_, i) => entry((2 * Math.PI * i) / size));
    this.#window = table((angle) => (2 * (1 - Math.cos(angle))) / size); // a full-scale sine has a power of 1
    this.#cos = table(Math.cos);
    this.#sin = table(Math.sin);
    this.#reversed = new Uint32Array(size);
    for (let i = 1; i < size; i++) this.#reversed[i] = (this.#reversed[i >> 1] >> 1) | ((i & 1) << (bits - 1));
    this.#real = new Float32Array(size);
    this.#imaginary = new Float32Array(size);
    this.#power = new Float32Array(size / 2 + 1);
  }

  /** The frame that begins at `start`, taking silence beyond the ends. The next call overwrites the result. */
  power(samples, start) {
    const [size, real, imaginary] = [this.size, this.#real, this.#imaginary.fill(0)];
    for (let i = 0; i < size; i++) real[this.#reversed[i]] = (samples[start + i] ?? 0) * this.#window[i];
    for (let half = 1; half < size; half *= 2) {
      for (let k = 0; k < half; k++) {
        const turn = (k * size) / (2 * half);
        const [cos, sin] = [this.#cos[turn], this.#sin[turn]];
        for (let even = k; even < size; even += 2 * half) {
          const odd = even + half;
          const re = real[odd] * cos + imaginary[odd] * sin;
          const im = imaginary[odd] * cos - real[odd] * sin;
          real[odd] = real[even] - re;
          imaginary[odd] = imaginary[even] - im;
          real[even] += re;
          imaginary[even] += im;
        }
      }
    }
    for (let bin = 0; bin < this.#power.length; bin++) this.#power[bin] = real[bin] ** 2 + imaginary[bin] ** 2;
    return this.#power;
  }
}

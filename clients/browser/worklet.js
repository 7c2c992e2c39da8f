/** Runs on the audio thread: hands the input to the page in 20 ms pieces, and plays the pieces that come back. */

const PIECE = Math.round(0.02 * sampleRate);
const CUSHION = Math.round(0.04 * sampleRate); // waited after running dry, to ride out the network's jitter
const MOST_BACKLOG = Math.round(0.2 * sampleRate); // more is dropped, so that one stall does not delay all that follows

class Relay extends AudioWorkletProcessor {
  #piece = new Float32Array(PIECE);
  #filled = 0;
  #queue = [];
  #queued = 0;
  #wait = 0;

  constructor() {
    super();
    this.port.onmessage = ({ data }) => this.#enqueue(data);
  }

  process([[input]], [[output]]) {
    if (input) this.#capture(input);
    this.#play(output);
    return true;
  }

  #capture(input) {
    for (const sample of input) {
      this.#piece[this.#filled++] = sample;
      if (this.#filled === PIECE) {
        this.port.postMessage(this.#piece);
        this.#filled = 0;
      }
    }
  }

  #enqueue(samples) {
    if (this.#queued === 0) this.#wait = CUSHION;
    if (this.#queued > MOST_BACKLOG) while (this.#queued > CUSHION) this.#take(this.#queued - CUSHION);
    this.#queue.push(samples);
    this.#queued += samples.length;
  }

  #play(output) {
    let at = Math.min(this.#wait, output.length);
    this.#wait -= at;
    while (at < output.length && this.#queued > 0) {
      const samples = this.#take(output.length - at);
      output.set(samples, at);
      at += samples.length;
    }
  }

  #take(most) {
    const oldest = this.#queue.shift();
    if (oldest.length > most) this.#queue.unshift(oldest.subarray(most));
    this.#queued -= Math.min(most, oldest.length);
    return oldest.subarray(0, most);
  }
}

registerProcessor("hopline-relay", Relay);

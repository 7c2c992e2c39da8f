const FADE_S = 0.004; // quick enough to be instant, slow enough not to click

/** Loops two AudioBuffers in step with one of them audible, so that switching keeps the position exactly. */
export class Player {
  #context = null; // made at the first play, as browsers want a gesture for it
  #buffers = null;
  #voices = [];
  #side = "after";
  #offset = 0;
  #startedAt = 0;

  get playing() {
    return this.#voices.length > 0;
  }

  get duration() {
    return this.#buffers?.before.duration ?? 0;
  }

  get seconds() {
    return this.playing ? (this.#offset + this.#context.currentTime - this.#startedAt) % this.duration : this.#offset;
  }

  /** Take `{ before, after }`, and carry on from the same place. */
  load(buffers) {
    this.#interrupt(() => (this.#buffers = buffers));
  }

  unload() {
    this.pause();
    this.#buffers = null;
    this.#offset = 0;
  }

  seek(seconds) {
    this.#interrupt(() => (this.#offset = seconds));
  }

  listenTo(side) {
    this.#side = side;
    for (const voice of this.#voices) this.#fade(voice, voice.side === side ? 1 : 0);
  }

  play() {
    const context = (this.#context ??= new AudioContext());
    context.resume();
    this.#offset %= this.duration;
    this.#startedAt = context.currentTime;
    this.#voices = Object.entries(this.#buffers).map(([side, buffer]) => {
      const source = new AudioBufferSourceNode(context, { buffer, loop: true });
      const volume = new GainNode(context, { gain: 0 });
      source.connect(volume).connect(context.destination);
      return { side, source, volume };
    });
    for (const { source } of this.#voices) source.start(this.#startedAt, this.#offset);
    this.listenTo(this.#side);
  }

  pause() {
    this.#offset = this.seconds;
    for (const voice of this.#voices.splice(0)) {
      this.#fade(voice, 0);
      voice.source.stop(this.#context.currentTime + 10 * FADE_S);
    }
  }

  #fade({ volume }, gain) {
    volume.gain.setTargetAtTime(gain, this.#context.currentTime, FADE_S);
  }

  #interrupt(change) {
    const wasPlaying = this.playing;
    this.pause();
    change();
    if (wasPlaying) this.play();
  }
}

import { HoplineError } from "./errors.js";
import { Resampler } from "./resampler.js";

const UNPROCESSED = { noiseSuppression: false, echoCancellation: false, autoGainControl: false };
const MONO = { channelCount: 1, channelCountMode: "explicit", outputChannelCount: [1] };
const MOST_UNANSWERED_S = 60;
const [LOWEST_RATE, HIGHEST_RATE] = [8000, 192000];
const CAPTURE_PROBLEMS = {
  NotAllowedError: ["microphone_denied", "permission to use the microphone was denied"],
  NotFoundError: ["no_microphone", "no microphone was found"],
};

/** The microphone, streamed through a pipeline. Its output is silent until the caller connects it to something. */
export class Microphone {
  /** The processed sound as an AudioNode. */
  output;
  /** The processed sound as a MediaStream, for a call or a recorder. */
  mediaStream;
  /** The rate of what is sent and what comes back. */
  sampleRate;
  /** For the latest piece to be answered, the time from its capture until its first sample came back. */
  roundTripMs = null;
  /** Resolves when the microphone has been released: with the error that stopped it, or with null after `stop`. */
  closed;

  #hopline;
  #track;
  #listeners;
  #toSpeakers;
  #resolveClosed;
  #released = false;
  #stream = null;
  #state = null;
  #held = null; // input that waits while one stream gives way to the next
  #turn = Promise.resolve(); // `use`, `update` and `stop` take effect in the order of their calls
  #unanswered = [];
  #samplesIn = 0;
  #samplesOut = 0;

  static async open(hopline, { sampleRate, constraints, ...listeners }) {
    if (sampleRate != null && !(sampleRate >= LOWEST_RATE && sampleRate <= HIGHEST_RATE)) {
      throw new HoplineError("invalid_parameter", `sampleRate must be from ${LOWEST_RATE} to ${HIGHEST_RATE}`);
    }
    const media = await capture(constraints);
    let context;
    try {
      context = new AudioContext();
      await context.audioWorklet.addModule(new URL("worklet.js", import.meta.url));
      return new Microphone(hopline, media, context, sampleRate ?? context.sampleRate, listeners);
    } catch (cause) {
      media.getTracks().forEach((track) => track.stop());
      context?.close();
      await hopline.pipelines(); // the worklet may be missing because the server is, and this says so
      throw new HoplineError("microphone_failed", `audio could not be started: ${cause.message}`, { cause });
    }
  }

  constructor(hopline, media, context, sampleRate, listeners) {
    this.sampleRate = sampleRate;
    this.#hopline = hopline;
    this.#listeners = listeners;
    this.closed = new Promise((resolve) => (this.#resolveClosed = resolve));
    [this.#track] = media.getAudioTracks();
    this.#track.onended = () => this.#release(new HoplineError("no_microphone", "the microphone was disconnected"));

    const fromDevice = new Resampler(context.sampleRate, sampleRate);
    this.#toSpeakers = new Resampler(sampleRate, context.sampleRate);
    this.output = new AudioWorkletNode(context, "hopline-relay", MONO);
    this.output.port.onmessage = ({ data }) => this.#captured(fromDevice.push(data));
    context.createMediaStreamSource(media).connect(this.output);
    this.mediaStream = this.output.connect(context.createMediaStreamDestination()).stream;
  }

  /** The state of its stream, or null before the first `use`. */
  get state() {
    return this.#state;
  }

  /** Start streaming, or move to another pipeline without losing a sample. If it fails, nothing changes. */
  use(pipeline = "denoise", params = {}, { onSpeech } = {}) {
    return this.#inTurn(async () => {
      let origin = null; // how many samples the earlier streams carried, once this one has taken over
      const next = await this.#hopline.stream({
        sampleRate: this.sampleRate,
        pipeline,
        params,
        onAudio: (samples) => this.#received(samples),
        onSpeech: onSpeech && ((event) => onSpeech({ ...event, at_sample: origin + event.at_sample })),
        onWarning: this.#listeners.onWarning,
        onState: (state) => origin !== null && state !== "closed" && this.#report(state),
      });
      next.closed.then((error) => error && this.#release(error));
      await this.#endStream();
      if (this.#released) {
        next.close();
        throw (await this.closed) ?? new HoplineError("closed", "the microphone has been stopped");
      }
      const held = this.#held;
      [this.#stream, this.#held, origin] = [next, null, this.#samplesOut];
      for (const samples of held) this.#send(samples);
      this.#report(next.state);
      return next.ready;
    });
  }

  /** Change the pipeline's live parameters. */
  update(params) {
    return this.#inTurn(() => {
      if (!this.#stream) throw new HoplineError("closed", "the microphone is not streaming; call use() first");
      return this.#stream.update(params);
    });
  }

  /** Release the microphone. Resolves once the last output has come. */
  stop() {
    this.#track.stop();
    this.output.port.onmessage = null;
    this.#inTurn(() => this.#endStream()).then(() => this.#release(null));
    return this.closed;
  }

  /** Release the microphone without waiting for output. */
  close() {
    this.#release(null);
  }

  #report(state) {
    if (state === this.#state) return;
    this.#state = state;
    this.#listeners.onState?.(state);
  }

  #inTurn(action) {
    const result = this.#turn.then(action);
    this.#turn = result.catch(() => {});
    return result;
  }

  async #endStream() {
    this.#held = [];
    await this.#stream?.end().catch((error) => this.#release(error));
  }

  #captured(samples) {
    if (!this.#stream) return;
    this.#unanswered.push({ start: this.#samplesIn, sentAt: performance.now() });
    this.#samplesIn += samples.length;
    if (this.#held) this.#held.push(samples);
    else this.#send(samples);
    this.#listeners.onInput?.(samples);
    if (this.#samplesIn - this.#samplesOut > MOST_UNANSWERED_S * this.sampleRate) {
      this.#release(new HoplineError("too_slow", `the server fell more than ${MOST_UNANSWERED_S} s behind`));
    }
  }

  #send(samples) {
    try {
      this.#stream.send(samples);
    } catch (error) {
      this.#release(error);
    }
  }

  #received(samples) {
    this.#samplesOut += samples.length;
    while (this.#unanswered[0]?.start < this.#samplesOut) {
      this.roundTripMs = performance.now() - this.#unanswered.shift().sentAt;
    }
    this.output.port.postMessage(this.#toSpeakers.push(samples));
    this.#listeners.onOutput?.(samples);
  }

  #release(error) {
    if (this.#released) return;
    this.#released = true;
    this.#track.stop();
    this.#stream?.close();
    this.#stream = null;
    for (const track of this.mediaStream.getTracks()) track.stop();
    this.output.context.close();
    this.#resolveClosed(error);
    this.#report("closed");
  }
}

async function capture(constraints) {
  if (!isSecureContext) {
    throw new HoplineError("insecure_origin", "browsers give the microphone only to pages on HTTPS or localhost");
  }
  try {
    return await navigator.mediaDevices.getUserMedia({ audio: { ...UNPROCESSED, ...constraints } });
  } catch (cause) {
    const otherwise = ["microphone_failed", `the microphone could not be opened: ${cause.message || cause.name}`];
    throw new HoplineError(...(CAPTURE_PROBLEMS[cause.name] ?? otherwise), { cause });
  }
}

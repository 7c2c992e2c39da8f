import { HoplineError } from "./errors.js";

const UNPROCESSED = { noiseSuppression: false, echoCancellation: false, autoGainControl: false };
const MONO = { channelCount: 1, channelCountMode: "explicit", outputChannelCount: [1] };
const MOST_UNANSWERED_S = 30;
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
  /** How long the latest answered piece took from being sent until output reached into it. */
  roundTripMs = null;
  /** Resolves when the microphone has been released: with the error that stopped it, or with null after `stop`. */
  closed;

  #hopline;
  #track;
  #onInput;
  #onOutput;
  #resolveClosed;
  #released = false;
  #stream = null;
  #held = null; // input that waits while one stream gives way to the next
  #turn = Promise.resolve(); // `use`, `update` and `stop` take effect in the order of their calls
  #unanswered = [];
  #samplesIn = 0;
  #samplesOut = 0;

  static async open(hopline, { sampleRate, constraints, onInput = () => {}, onOutput = () => {} }) {
    const media = await capture(constraints);
    let context;
    try {
      context = new AudioContext({ sampleRate });
      await context.audioWorklet.addModule(new URL("worklet.js", import.meta.url));
      return new Microphone(hopline, media, context, onInput, onOutput);
    } catch (cause) {
      media.getTracks().forEach((track) => track.stop());
      context?.close();
      await hopline.pipelines(); // the worklet may be missing because the server is, and this says so
      throw new HoplineError("microphone_failed", `audio could not be started: ${cause.message}`, { cause });
    }
  }

  constructor(hopline, media, context, onInput, onOutput) {
    this.#hopline = hopline;
    this.#onInput = onInput;
    this.#onOutput = onOutput;
    this.closed = new Promise((resolve) => (this.#resolveClosed = resolve));
    [this.#track] = media.getAudioTracks();
    this.#track.onended = () => this.#release(new HoplineError("no_microphone", "the microphone was disconnected"));

    this.output = new AudioWorkletNode(context, "hopline-relay", MONO);
    this.output.port.onmessage = ({ data }) => this.#captured(data);
    context.createMediaStreamSource(media).connect(this.output);
    this.mediaStream = this.output.connect(context.createMediaStreamDestination()).stream;
  }

  get sampleRate() {
    return this.output.context.sampleRate;
  }

  /** Start streaming, or move to another pipeline without losing a sample. If it fails, nothing changes. */
  use(pipeline = "denoise", params = {}) {
    return this.#inTurn(async () => {
      const onAudio = (samples) => this.#received(samples);
      const next = await this.#hopline.stream({ sampleRate: this.sampleRate, pipeline, params, onAudio });
      next.closed.then((error) => error && this.#release(error));
      await this.#endStream();
      if (this.#released) {
        next.close();
        throw (await this.closed) ?? new HoplineError("closed", "the microphone has been stopped");
      }
      const held = this.#held;
      [this.#stream, this.#held] = [next, null];
      for (const samples of held) this.#send(samples);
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
    const gone = new HoplineError("connection_lost", "the server did not send the end of the stream");
    const patience = setTimeout(() => this.#release(gone), 1000 * MOST_UNANSWERED_S);
    this.#inTurn(() => this.#endStream()).then(() => this.#release(null));
    return this.closed.finally(() => clearTimeout(patience));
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
    this.#onInput(samples);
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
    this.output.port.postMessage(samples);
    this.#onOutput(samples);
  }

  #release(error) {
    if (this.#released) return;
    this.#released = true;
    this.#track.stop();
    this.#stream?.close();
    this.#stream = null;
    this.output.context.close();
    this.#resolveClosed(error);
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

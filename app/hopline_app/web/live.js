/** The live view: the microphone through the chosen pipelines, drawn and recorded as it goes. */

import { Clip } from "./clip.js";
import { byId } from "./dom.js";
import { clock, hertz } from "./format.js";
import { levelOf, SILENCE_DB } from "./levels.js";
import { MOST_RECORDING_S } from "./limits.js";
import { clearNotice, showNotice } from "./notice.js";
import { Result } from "./result.js";
import { LIVE_SPAN_S } from "./spectrogram.js";
import { explainLane, Speech, unmarked } from "./speech.js";
import { panels, showCaption, SIDES } from "./stage.js";
import { toInt16, writeWav } from "./wav.js";

const BRIGHTEST_DB = -15;
const METER_FALL_DB_PER_S = 60;
const ROUND_TRIPS_KEPT = 50;
const FRAME_MS = 33;
const MOST_FRAME_MS = 1000;
const MOST_FINISHING_MS = 5000;
const MOVED_SHOWN_MS = 8000;

/** One side of the stream: its recording, its picture and its level. */
class Track {
  pieces = [];
  length = 0;
  #level = SILENCE_DB;
  #panel;
  #picture;
  #sampleRate;

  constructor(panel, sampleRate) {
    this.#panel = panel;
    this.#picture = panel.begin(sampleRate, BRIGHTEST_DB);
    this.#sampleRate = sampleRate;
  }

  add(samples) {
    this.pieces.push(toInt16(samples));
    this.length += samples.length;
    this.#picture.push(samples);
    const fallen = this.#level - (METER_FALL_DB_PER_S * samples.length) / this.#sampleRate;
    this.#level = Math.max(levelOf([samples]), fallen);
  }

  paint() {
    this.#picture.paint();
    this.#panel.showLevel(this.#level);
  }
}

export class Live {
  /** "opening", "running" or "finishing". Nothing on the page is replaced while it is opening. */
  phase = "opening";
  /** The microphone's state, or "moved" for a while after it has found a new connection. */
  connection = null;
  /** Resolves with the recording as a `result`, if there is any, and the `problem` that ended it. */
  finished;

  #controls;
  #onChange;
  #cancel;
  #isCancelled = false;
  #microphone;
  #tracks = {};
  #speech = new Speech();
  #roundTrips = [];
  #settings = null; // those that the server is running
  #isMixed = false;
  #applying = false;

  /** `onChange` is called when `phase` or `connection` changes. */
  constructor(hopline, controls, onChange) {
    this.#controls = controls;
    this.#onChange = onChange;
    const cancelled = new Promise((resolve) => (this.#cancel = resolve)); // a prompt for permission cannot be taken back
    this.finished = Promise.race([cancelled, this.#run(hopline).catch((problem) => ({ problem }))]);
  }

  stop() {
    if (this.phase === "opening") {
      this.#isCancelled = true;
      this.#microphone?.close();
      this.#cancel({});
    } else if (this.phase === "running") {
      this.#change({ phase: "finishing" });
      this.#microphone.stop();
      setTimeout(() => this.#microphone.close(), MOST_FINISHING_MS);
    }
  }

  /** Bring the stream in line with the controls, or else the controls with the stream. One change is in flight. */
  async follow() {
    if (this.#applying) return;
    this.#applying = true;
    while (this.phase === "running" && !this.#settings.equals(this.#controls.settings)) {
      const wanted = this.#controls.settings;
      try {
        await this.#apply(wanted);
        this.#isMixed = true;
        clearNotice();
      } catch (error) {
        if (this.phase !== "running" || this.#microphone.state === "closed") break;
        if (wanted.equals(this.#controls.settings)) this.#controls.settings = this.#settings;
        showNotice({ code: "not_applied", message: error.message });
      }
    }
    this.#applying = false;
  }

  async #run(hopline) {
    const microphone = (this.#microphone = await hopline.microphone({
      onInput: (samples) => this.#heard(samples),
      onOutput: (samples) => this.#answered(samples),
      onState: (state) => this.#noteConnection(state),
    }));
    try {
      if (this.#isCancelled) return {};
      this.#controls.fitTo(microphone.sampleRate);
      await this.#apply(this.#controls.settings);
      this.#begin();
      const error = await microphone.closed;
      this.#change({ phase: "finishing" });
      const full = {
        code: "recording_full",
        message: `the page keeps ${clock(MOST_RECORDING_S)} at most, so it stopped`,
      };
      return { result: await this.#recording(), problem: error ?? (this.#isFull ? full : null) };
    } finally {
      microphone.close();
    }
  }

  #begin() {
    const { output, sampleRate } = this.#microphone;
    this.#change({ phase: "running" });
    for (const side of SIDES) this.#tracks[side] = new Track(panels[side], sampleRate);
    const monitor = output.connect(new GainNode(output.context, { gain: 0 }));
    monitor.connect(output.context.destination);
    byId("monitor").checked = false;
    byId("monitor").onchange = ({ target }) => monitor.gain.setTargetAtTime(Number(target.checked), 0, 0.01);
    this.#paint();
    this.follow(); // the controls may have moved while the stream opened
  }

  async #apply(settings) {
    if (this.#settings?.sharesStreamWith(settings)) {
      await this.#microphone.update(settings.params);
    } else {
      const onSpeech = settings.marksSpeech
        ? (event) => this.#speech.take(event, this.#microphone.sampleRate)
        : undefined;
      const ready = await this.#microphone.use(settings.pipeline, settings.params, { onSpeech });
      byId("latency").textContent = `${Math.round(ready.latency_ms)} ms`;
    }
    this.#settings = settings;
  }

  #change(members) {
    Object.assign(this, members);
    this.#onChange();
  }

  #noteConnection(state) {
    const hasMoved = state === "connected" && ["draining", "reconnecting"].includes(this.connection);
    this.#change({ connection: hasMoved ? "moved" : state });
    if (hasMoved) setTimeout(() => this.#noteConnection(this.#microphone.state), MOVED_SHOWN_MS);
  }

  #secondsOf(side) {
    return this.#tracks[side].length / this.#microphone.sampleRate;
  }

  get #isFull() {
    return this.#secondsOf("before") >= MOST_RECORDING_S;
  }

  #heard(samples) {
    this.#tracks.before.add(samples);
    if (this.#isFull) this.stop();
  }

  #answered(samples) {
    this.#tracks.after.add(samples);
    this.#roundTrips = [...this.#roundTrips.slice(1 - ROUND_TRIPS_KEPT), this.#microphone.roundTripMs];
  }

  #paint() {
    if (this.phase !== "running") return;
    for (const side of SIDES) this.#tracks[side].paint();
    this.#paintSpeech();
    const median = this.#roundTrips.toSorted((a, b) => a - b)[this.#roundTrips.length >> 1];
    byId("round-trip").textContent = median === undefined ? "…" : `${Math.round(median)} ms`;
    const recorded = `${clock(this.#secondsOf("before"))} recorded`;
    showCaption("Microphone", `${hertz(this.#microphone.sampleRate)} mono · ${this.#settings.label} · ${recorded}`);
    // A device that cannot keep up shows it as a long round trip, and is spared some drawing.
    setTimeout(() => this.#paint(), Math.min(Math.max(FRAME_MS, (median ?? 0) / 4), MOST_FRAME_MS));
  }

  #paintSpeech() {
    const [speech, now] = [this.#speech, this.#secondsOf("after")];
    byId("light").hidden = !this.#settings.marksSpeech;
    byId("light").classList.toggle("on", speech.isOpen);
    byId("speaking").textContent = speech.isOpen ? "Speaking" : "Quiet";
    if (this.#settings.marksSpeech) speech.draw(now - LIVE_SPAN_S, now);
    else explainLane(unmarked(this.#settings));
  }

  async #recording() {
    const [input, output] = SIDES.map((side) => new Blob(this.#tracks[side].pieces));
    if (input.size === 0) return null;
    // What the server never answered stays in both, as it was spoken.
    const before = writeWav(input, this.#microphone.sampleRate);
    const after = writeWav(new Blob([output, input.slice(output.size)]), this.#microphone.sampleRate);
    const unanswered = `Unprocessed after ${clock(this.#secondsOf("after"))}: the server did not answer.`;
    const mixed = this.#isMixed ? "The settings changed while it was recorded." : null;
    return Result.read(
      { before, after },
      {
        clip: new Clip(before, { title: "Your recording", stem: "recording", isRecording: true }),
        settings: this.#settings,
        download: new File([after], "recording.wav", { type: after.type }),
        caveat: output.size < input.size ? unanswered : mixed,
        speech: this.#settings.marksSpeech ? this.#speech : null,
      },
    );
  }
}

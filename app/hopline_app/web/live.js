/** The live view: the microphone through the chosen pipeline, drawn and recorded as it goes. */

import { Clip } from "./clip.js";
import { byId } from "./dom.js";
import { clock, hertz } from "./format.js";
import { levelOf, SILENCE_DB } from "./levels.js";
import { MOST_RECORDING_S } from "./limits.js";
import { clearNotice, showNotice } from "./notice.js";
import { panels, showView, SIDES } from "./stage.js";
import { toInt16, writeWav } from "./wav.js";

const BRIGHTEST_DB = -15;
const METER_FALL_DB_PER_S = 60;
const ROUND_TRIPS_KEPT = 50;
const FRAME_MS = 33;
const MOST_FRAME_MS = 1000;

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
  #controls;
  #microphone;
  #tracks = {};
  #roundTrips = [];
  #pipeline;
  #streamIdentity;
  #applying = false;
  #outdated = false;
  #stopping = false;

  /** Ask for the microphone. Nothing on the page changes until `run`. */
  static async open(hopline, controls) {
    const live = new Live();
    live.#controls = controls;
    live.#microphone = await hopline.microphone({
      onInput: (samples) => live.#heard(samples),
      onOutput: (samples) => live.#answered(samples),
    });
    return live;
  }

  /** Stream until stopped. Returns the recording as a `clip`, if there is any, and the `problem` that ended it. */
  async run() {
    const { output, sampleRate, closed } = this.#microphone;
    for (const side of SIDES) this.#tracks[side] = new Track(panels[side], sampleRate);
    this.#controls.fitTo(sampleRate);
    try {
      await this.#openStream();
    } catch (problem) {
      if (!this.#stopping) return this.stop().then(() => ({ problem }));
    }
    if (this.#stopping) return {};

    const monitor = output.connect(new GainNode(output.context, { gain: 0 }));
    monitor.connect(output.context.destination);
    byId("monitor").checked = false;
    byId("monitor").onchange = ({ target }) => monitor.gain.setTargetAtTime(Number(target.checked), 0, 0.01);
    const adjust = () => this.#applyControls();
    this.#controls.addEventListener("adjust", adjust);
    showView("live", "Microphone");
    this.#paint();
    adjust(); // they may have moved while the stream opened

    const error = await closed;
    this.#stopping = true;
    this.#controls.removeEventListener("adjust", adjust);
    byId("monitor").onchange = null;
    const full = {
      code: "recording_full",
      message: `the page keeps ${clock(MOST_RECORDING_S)} at most, so it stopped`,
    };
    return { clip: this.#recording(), problem: error ?? (this.#seconds >= MOST_RECORDING_S ? full : null) };
  }

  stop() {
    this.#stopping = true;
    return this.#microphone.stop();
  }

  get #seconds() {
    return this.#tracks.before.length / this.#microphone.sampleRate;
  }

  #heard(samples) {
    this.#tracks.before.add(samples);
    if (this.#seconds >= MOST_RECORDING_S) this.stop();
  }

  #answered(samples) {
    this.#tracks.after.add(samples);
    this.#roundTrips = [...this.#roundTrips.slice(1 - ROUND_TRIPS_KEPT), this.#microphone.roundTripMs];
  }

  async #openStream() {
    const { pipeline, params, streamIdentity } = this.#controls;
    const ready = await this.#microphone.use(pipeline, params);
    [this.#pipeline, this.#streamIdentity] = [pipeline, streamIdentity];
    byId("latency").textContent = `${Math.round(ready.latency_ms)} ms`;
  }

  /** One change is in flight at a time, and the next takes the controls as they are by then. */
  async #applyControls() {
    this.#outdated = true;
    if (this.#applying) return;
    this.#applying = true;
    while (this.#outdated && !this.#stopping) {
      this.#outdated = false;
      try {
        if (this.#controls.streamIdentity !== this.#streamIdentity) await this.#openStream();
        else await this.#microphone.update(this.#controls.params);
        if (!this.#stopping) clearNotice();
      } catch (error) {
        if (!this.#stopping) showNotice(error);
      }
    }
    this.#applying = false;
  }

  #paint() {
    if (this.#stopping) return;
    for (const side of SIDES) this.#tracks[side].paint();
    const median = this.#roundTrips.toSorted((a, b) => a - b)[this.#roundTrips.length >> 1];
    byId("round-trip").textContent = median === undefined ? "…" : `${Math.round(median)} ms`;
    byId("details").textContent = `${hertz(this.#microphone.sampleRate)} mono · ${clock(this.#seconds)} recorded`;
    // A device that cannot keep up shows it as a long round trip, and is spared some drawing.
    setTimeout(() => this.#paint(), Math.min(Math.max(FRAME_MS, (median ?? 0) / 4), MOST_FRAME_MS));
  }

  #recording() {
    const length = this.#tracks.after.length; // shorter than the input if the server was lost
    if (length === 0) return null;
    const [before, after] = SIDES.map((side) =>
      writeWav(this.#tracks[side].pieces, length, this.#microphone.sampleRate),
    );
    const clip = new Clip(before, { title: "Your recording", stem: "recording", before });
    return Object.assign(clip, { after, pipeline: this.#pipeline });
  }
}

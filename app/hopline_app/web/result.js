/** The result view: both pictures, the A/B player and the download. */

import { byId, element, paintTrack } from "./dom.js";
import { clock, hertz } from "./format.js";
import { channelsOf, Envelope } from "./levels.js";
import { MOST_PREVIEW_SAMPLES } from "./limits.js";
import { showNotice } from "./notice.js";
import { Player } from "./player.js";
import { panels, showIdle, showView, SIDES } from "./stage.js";
import { readWav } from "./wav.js";

export class Result {
  /** The clip on show, or null. */
  clip = null;

  #player = new Player();
  #envelopes = null;
  #link = null;
  #frame = 0;

  constructor() {
    const player = this.#player;
    const thenRefresh = (action) => (event) => {
      if (!this.#envelopes) return;
      action(event);
      this.#refresh();
    };
    byId("play").onclick = thenRefresh(() => (player.playing ? player.pause() : player.play()));
    byId("position").oninput = thenRefresh(({ target }) => player.seek(target.valueAsNumber * player.duration));
    for (const canvas of byId("pictures").querySelectorAll("canvas")) {
      canvas.onclick = thenRefresh(({ offsetX }) => player.seek((offsetX / canvas.clientWidth) * player.duration));
    }
    byId("sides").onchange = ({ target }) => player.listenTo(target.value);
    byId("download").onclick = () => this.#link.click();
  }

  /** Show a processed clip. If it is the one that is playing, it carries on from the same place. */
  async show(clip, signal) {
    const { title, stem, pipeline, before, after } = clip;
    const previews = await Promise.all([before, after].map((wav) => readWav(wav, MOST_PREVIEW_SAMPLES)));
    signal.throwIfAborted();
    if (clip !== this.clip) this.#player.unload();
    this.clip = clip;
    const buffers = { before: previews[0].buffer, after: previews[1].buffer };
    this.#envelopes = { before: new Envelope(buffers.before), after: new Envelope(buffers.after) };

    // One scale for both pictures, or the quieter one would be brightened.
    const brightestDb = Math.max(this.#envelopes.before.quantile(1), -60);
    for (const side of SIDES) panels[side].begin(buffers[side].sampleRate, brightestDb).fill(channelsOf(buffers[side]));
    showView("result", title, this.#describe(buffers.before, pipeline));
    this.#offer(element("a", { href: URL.createObjectURL(after), download: `${stem}-${pipeline}.wav` }));
    this.#player.load(buffers);
    this.#refresh();
    if (!previews[0].isWhole) {
      const message = `the page shows and plays its first ${clock(buffers.before.duration)}; the download has all of it`;
      showNotice({ code: "long_file", message });
    }
  }

  clear() {
    this.#player.unload();
    this.clip = this.#envelopes = null;
    this.#offer(null);
    this.#refresh();
    showIdle();
  }

  #offer(link) {
    if (this.#link) URL.revokeObjectURL(this.#link.href);
    this.#link = link;
  }

  #describe({ sampleRate, numberOfChannels }, pipeline) {
    const layout = ["mono", "stereo"][numberOfChannels - 1] ?? `${numberOfChannels} channels`;
    const drop = Math.round(this.#envelopes.before.quantile(0.1) - this.#envelopes.after.quantile(0.1));
    const change = drop === 0 ? "as loud as before" : `${Math.abs(drop)} dB ${drop > 0 ? "lower" : "higher"}`;
    return `${hertz(sampleRate)} ${layout} · ${pipeline} · quietest parts ${change}`;
  }

  #refresh() {
    const { playing, seconds, duration } = this.#player;
    const position = seconds / duration || 0;
    byId("play").ariaLabel = playing ? "Pause" : "Play";
    byId("time").textContent = `${clock(seconds)} / ${clock(duration)}`;
    Object.assign(byId("position"), { value: position, ariaValueText: clock(seconds) });
    paintTrack(byId("position"));
    byId("pictures").style.setProperty("--position", `${100 * position}%`);
    if (this.#envelopes) for (const side of SIDES) panels[side].showLevel(this.#envelopes[side].at(position));
    cancelAnimationFrame(this.#frame);
    if (playing) this.#frame = requestAnimationFrame(() => this.#refresh());
  }
}

/** The view of a Result: both pictures, the A/B player, a video's picture and the download. */

import { byId, element, paintTrack } from "../shared/dom.js";
import { clock, hertz } from "../shared/format.js";
import { channelsOf, Envelope } from "../sound/levels.js";
import { Player } from "../sound/player.js";
import { drawLane } from "./speech.js";
import { panels, showCaption, SIDES } from "./stage.js";

const MOST_VIDEO_DRIFT_S = 0.15;

export class ResultView {
  #result = null;
  #player = new Player();
  #video = byId("video");
  #envelopes;
  #link = null;
  #frame = 0;

  constructor() {
    const player = this.#player;
    const thenRefresh = (action) => (event) => {
      if (!this.#result) return;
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
    // A browser cannot show every picture that the download may hold.
    this.#video.onerror = () => (this.#video.hidden = true);
    this.#video.onloadeddata = thenRefresh(() => (this.#video.hidden = this.#video.videoWidth === 0));
  }

  /** Show a Result, or none. A new result of the clip that is playing carries on from the same place. */
  show(result) {
    if (result === this.#result) return;
    if (result?.buffers !== this.#result?.buffers) this.#load(result);
    this.#result = result;
    if (result) drawLane(result.speech, result.settings, 0, result.buffers.before.duration);
  }

  #load(result) {
    if (result?.clip !== this.#result?.clip) this.#player.unload();
    this.#result = result;
    byId("transport").disabled = !result;
    this.#offer(result);
    if (result) {
      const { buffers, clip } = result;
      this.#envelopes = { before: new Envelope(buffers.before), after: new Envelope(buffers.after) };
      // One scale for both pictures, or the quieter one would be brightened.
      const brightestDb = Math.max(...SIDES.map((side) => this.#envelopes[side].quantile(1)), -60);
      for (const side of SIDES)
        panels[side].begin(buffers[side].sampleRate, brightestDb).fill(channelsOf(buffers[side]));
      showCaption(clip.title, this.#describe(result));
      this.#player.load(buffers);
    }
    this.#refresh();
  }

  #offer(result) {
    if (this.#link) URL.revokeObjectURL(this.#link.href);
    this.#link = result && element("a", { href: URL.createObjectURL(result.download), download: result.fileName });
    if (result?.download.type.startsWith("video/")) {
      this.#video.src = this.#link.href;
    } else if (this.#video.src) {
      this.#video.hidden = true;
      this.#video.removeAttribute("src");
      this.#video.load();
    }
  }

  #describe({ buffers, settings }) {
    const { sampleRate, numberOfChannels } = buffers.before;
    const layout = ["mono", "stereo"][numberOfChannels - 1] ?? `${numberOfChannels} channels`;
    const drop = Math.round(this.#envelopes.before.quantile(0.1) - this.#envelopes.after.quantile(0.1));
    const change = drop === 0 ? "as loud as before" : `${Math.abs(drop)} dB ${drop > 0 ? "lower" : "higher"}`;
    return `${hertz(sampleRate)} ${layout} · ${settings.label} · quietest parts ${change}`;
  }

  #refresh() {
    const { playing, seconds, duration } = this.#player;
    const position = seconds / duration || 0;
    byId("play").ariaLabel = playing ? "Pause" : "Play";
    byId("time").textContent = `${clock(seconds)} / ${clock(duration)}`;
    Object.assign(byId("position"), { value: position, ariaValueText: clock(seconds) });
    paintTrack(byId("position"));
    byId("pictures").style.setProperty("--position", `${100 * position}%`);
    if (this.#result) for (const side of SIDES) panels[side].showLevel(this.#envelopes[side].at(position));
    if (!this.#video.hidden) this.#followWithVideo(playing, seconds);
    cancelAnimationFrame(this.#frame);
    if (playing) this.#frame = requestAnimationFrame(() => this.#refresh());
  }

  #followWithVideo(playing, seconds) {
    const video = this.#video;
    const isAdrift = !video.seeking && Math.abs(video.currentTime - seconds) > MOST_VIDEO_DRIFT_S;
    if (isAdrift || !playing) video.currentTime = seconds;
    if (!playing) video.pause();
    else if (video.paused && !video.ended) video.play().catch(() => {}); // a pause may overtake it
  }
}

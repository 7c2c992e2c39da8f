/** Plays a call's three channels in step with the chosen ones audible, so that switching keeps the position. */

import { byId } from "../shared/dom.js";

const AGENT = 2;
const FADE_S = 0.004;

const audio = byId("audio");
let volumes = null; // made at the first play, as browsers want a gesture for it

export function play(url) {
  if (url) audio.src = url;
  else audio.removeAttribute("src");
  audio.load();
}

export function seek(seconds) {
  if (audio.src) audio.currentTime = seconds;
}

function mix() {
  const side = Number(byId("sides").querySelector(":checked").value);
  volumes?.forEach(({ gain, context }, channel) => {
    const isHeard = channel === side || (channel === AGENT && byId("with-agent").checked);
    gain.setTargetAtTime(Number(isHeard), context.currentTime, FADE_S);
  });
}

audio.onplay = () => {
  if (volumes) return;
  const context = new AudioContext();
  const channels = context.createMediaElementSource(audio).connect(context.createChannelSplitter(3));
  volumes = [0, 1, AGENT].map((channel) => channels.connect(new GainNode(context, { gain: 0 }), channel));
  for (const volume of volumes) volume.connect(context.destination);
  mix();
};
byId("sides").onchange = byId("with-agent").onchange = mix;

/** What the visitor can do, one thing at a time. */

import { isCurable } from "../client/errors.js";
import { Hopline, HoplineError } from "../client/hopline.js";
import { Clip } from "./clip.js";
import { byId } from "./dom.js";
import { onFileDrop } from "./drop.js";
import { Live } from "./live.js";
import { clearNotice, sentence, showNotice } from "./notice.js";
import { controls, screen, show } from "./screen.js";

const SETTLE_MS = 150; // a held arrow key should not send the file at every step
const SAMPLES = {
  sample: { file: "noisy-speech.flac", title: "Synthetic speech in noise", stem: "synthetic-speech" },
  call: {
    file: "two-voices.flac",
    title: "A synthetic caller and another voice",
    stem: "two-voices",
    needs: "isolate",
  },
};

let hopline = null;
let task = new AbortController();
let awaited = null; // a clip that has no result yet, and that new settings apply to
let settling = 0;

async function connect(apiKey) {
  try {
    const candidate = new Hopline(".", { apiKey });
    controls.offer(await candidate.pipelines());
    hopline = candidate;
    byId("sources").disabled = false;
    clearNotice();
    if (apiKey) byId("microphone").focus();
  } catch (error) {
    const wrongKey = apiKey && error.code === "unauthorized";
    const problem = wrongKey ? { code: "wrong_key", message: "check it and try again" } : error;
    showNotice(problem, { retry: () => connect(apiKey) });
  }
}

/** Cancel whatever is under way, and return the signal that cancels what follows. */
function takeOver(clip = null) {
  clearTimeout(settling);
  task.abort();
  task = new AbortController();
  awaited = clip;
  clearNotice();
  show({ work: null });
  return task.signal;
}

async function process(clip) {
  const signal = takeOver(clip);
  screen.live?.stop();
  await screen.live?.finished;
  try {
    signal.throwIfAborted();
    const onWork = (work) => signal.aborted || show({ work });
    const result = await clip.process(controls, { hopline, onWork, signal });
    signal.throwIfAborted();
    awaited = null;
    show({ result, work: null });
    const message = result.warnings.map((warning) => sentence(warning.message)).join(" ");
    if (message) showNotice({ code: "remarks", message }, { about: clip.title });
    await markSpeech(result, signal);
  } catch (error) {
    if (signal.aborted) return;
    if (error.code !== "invalid_parameter") awaited = null; // no setting will mend it
    show({ work: null });
    showNotice(error, { about: clip.title, retry: isCurable(error) && (() => process(clip)) });
  }
}

async function markSpeech(result, signal) {
  if (!result.settings.marksSpeech) return;
  const speech = await result.clip.findSpeech(result.settings, { hopline, signal }).catch((error) => error);
  if (!signal.aborted) result.speech = speech;
  show();
}

async function openSample(sample) {
  const signal = takeOver();
  const url = new URL(sample.file, import.meta.url);
  const file = await fetch(url, { signal })
    .then((response) => response.ok && response.blob())
    .catch(() => null);
  if (signal.aborted) return;
  if (!file) return showNotice(new HoplineError("unreachable", "no clip came"), { retry: () => openSample(sample) });
  controls.include(sample.needs);
  process(new Clip(file, sample));
}

function openFile(file) {
  if (hopline && file) process(new Clip(file));
}

async function record() {
  takeOver();
  show({ live: new Live(hopline, controls, show) });
  const { result, problem } = await screen.live.finished;
  show({ live: null, result: result ?? screen.result });
  if (problem) showNotice(problem, { retry: !result && isCurable(problem) && record });
}

function returnToRecording() {
  const { recording } = screen;
  takeOver();
  controls.fitTo(recording.buffers.before.sampleRate);
  controls.settings = recording.settings;
  show({ result: recording });
}

function applySettings() {
  const clip = awaited ?? screen.result?.clip;
  if (clip && !screen.live) process(clip);
}

byId("microphone").onclick = () => (screen.live ? screen.live.stop() : record());
for (const [id, sample] of Object.entries(SAMPLES)) byId(id).onclick = () => openSample(sample);
byId("choose").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  openFile(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
byId("cancel").onclick = () => takeOver();
byId("again").onclick = () => process(screen.result.clip);
byId("back").onclick = returnToRecording;
byId("dismiss").onclick = clearNotice;
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  connect(byId("key").value.trim());
};
controls.addEventListener("adjust", () => {
  screen.live?.follow();
  show();
});
controls.addEventListener("settle", () => {
  clearTimeout(settling);
  if (!screen.live) settling = setTimeout(applySettings, SETTLE_MS);
});
addEventListener("beforeunload", (event) => {
  if (screen.recording || document.body.dataset.view === "live") event.preventDefault();
});
onFileDrop(openFile);
connect();

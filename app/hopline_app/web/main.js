/** Connects the page's parts, and sees that one thing happens at a time. */

import { Hopline, HoplineError } from "../client/hopline.js";
import { Clip } from "./clip.js";
import { Controls } from "./controls.js";
import { byId } from "./dom.js";
import { onFileDrop } from "./drop.js";
import { Live } from "./live.js";
import { clearNotice, showNotice } from "./notice.js";
import { Result } from "./result.js";

const SETTLE_MS = 150; // a held arrow key should not send the file at every step

const controls = new Controls();
const result = new Result();
let hopline = null;
let clip = null; // what a change of settings is applied to
let live = null;
let task = new AbortController();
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
    showNotice(wrongKey ? { code: "wrong_key", message: "check it and try again" } : error, () => connect(apiKey));
  }
}

/** Cancel whatever is under way, and run `work` with a signal that cancels it in turn. */
async function startTask(work) {
  clearTimeout(settling);
  task.abort();
  const { signal } = (task = new AbortController());
  clearNotice();
  byId("working").hidden = true;
  try {
    await work(signal);
  } catch (error) {
    if (!signal.aborted) showNotice(error);
  }
  if (signal === task.signal) byId("working").hidden = true;
}

async function processClip(signal) {
  const current = clip;
  byId("working").hidden = false;
  try {
    await current.process(hopline, controls, signal);
  } catch (error) {
    if (signal === task.signal && error.code !== "invalid_parameter") clip = result.clip; // no setting will mend it
    throw error;
  }
  await result.show(current, signal);
}

function openClip(load) {
  return startTask(async (signal) => {
    const loaded = await load(signal);
    signal.throwIfAborted();
    clip = loaded;
    await processClip(signal);
  });
}

async function loadSample(signal) {
  const response = await fetch(new URL("noisy-speech.flac", import.meta.url), { signal }).catch(() => null);
  if (!response?.ok) throw new HoplineError("unreachable", "the clip could not be fetched");
  return new Clip(await response.blob(), { title: "Synthetic speech in noise", stem: "synthetic-speech" });
}

async function record(signal) {
  const session = await Live.open(hopline, controls);
  if (signal.aborted) return session.stop();
  signal.onabort = () => {
    session.stop();
    setLive(null);
    result.clear();
  };
  clip = null;
  result.clear();
  setLive(session);
  const { clip: recording, problem } = await session.run();
  signal.throwIfAborted();
  clip = recording;
  if (recording) await result.show(recording, signal);
  else result.clear();
  signal.onabort = null;
  setLive(null);
  if (problem) throw problem;
}

function setLive(session) {
  live = session;
  byId("microphone-label").textContent = live ? "Stop microphone" : "Start microphone";
}

function openFile(file) {
  if (hopline && file) openClip(() => new Clip(file));
}

byId("microphone").onclick = () => (live ? live.stop() : startTask(record));
byId("sample").onclick = () => openClip(loadSample);
byId("choose").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  openFile(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
byId("cancel").onclick = () => task.abort();
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  connect(byId("key").value.trim());
};
controls.addEventListener("settle", () => {
  clearTimeout(settling);
  settling = setTimeout(() => clip && startTask(processClip), SETTLE_MS);
});
onFileDrop(openFile);
connect();

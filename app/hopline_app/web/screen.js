/** The one account of what is on screen. Change it through `show`, which redraws the page from it. */

import { Controls } from "./controls.js";
import { byId } from "./dom.js";
import { showConnection } from "./notice.js";
import { ResultView } from "./result-view.js";
import { clearStage } from "./stage.js";

const MICROPHONE_LABELS = { opening: "Cancel start", running: "Stop microphone", finishing: "Finishing…" };

export const controls = new Controls();
export const screen = {
  /** The Result on show, or behind the live view. */
  result: null,
  /** The latest Result of the latest recording, which only another recording replaces. */
  recording: null,
  /** The microphone's Live, while there is one. */
  live: null,
  /** The upload under way, as `{ label, share }`. */
  work: null,
};

const resultView = new ResultView();

export function show(changes = {}) {
  const { result, live, work } = Object.assign(screen, changes);
  if (result?.clip.isRecording) screen.recording = result;
  const view = live && live.phase !== "opening" ? "live" : result ? "result" : "idle";

  document.body.dataset.view = view;
  resultView.show(view === "result" ? result : null);
  if (view === "idle") clearStage();
  showConnection(live?.connection);
  byId("microphone-label").textContent = MICROPHONE_LABELS[live?.phase] ?? "Start microphone";
  byId("back").hidden = Boolean(live) || !screen.recording || screen.recording === result;

  const outdated = view === "result" && result.outdatedBy(controls.settings);
  byId("outdated").hidden = !outdated;
  byId("outdated-why").textContent = outdated || "";
  byId("again").hidden = Boolean(work || live);

  byId("working").hidden = !work;
  byId("progress-label").textContent = work ? `${work.label}…` : "";
  if (work?.share == null) byId("progress").removeAttribute("value");
  else byId("progress").value = work.share;
}

export const byId = (id) => document.getElementById(id);

/** Tell the style sheet how much of a slider's track to fill. */
export function paintTrack(slider) {
  slider.style.setProperty("--filled", `${(100 * slider.value) / slider.max || 0}%`);
}

/** Strings among the children become text nodes, so nothing is ever parsed as HTML. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

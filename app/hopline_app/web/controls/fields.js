/** A form field for each kind of parameter: `{ node, input, read(), show(parameter) }`. */

import { element, paintTrack } from "../shared/dom.js";

export function createField(id, parameter) {
  const { schema, title, unit } = parameter;
  const { input, read, show, readout } = control(parameter);
  input.id = `param-${id}`;
  const label = element("label", { htmlFor: input.id }, readout || !unit ? title : schema.title);
  const node = element("div", { className: schema.type === "boolean" ? "switch" : "field" }, label);
  node.append(...(readout ? [readout, input] : [input]));
  if (schema.description) {
    node.append(element("small", { id: `about-${id}` }, schema.description));
    input.setAttribute("aria-describedby", `about-${id}`);
  }
  return { node, input, read, show };
}

function control({ schema, stops }) {
  if (schema.enum) return menu(schema.enum);
  if (schema.type === "boolean") return checkbox();
  if (stops) return slider();
  return ["number", "integer"].includes(schema.type) ? numberBox(schema) : textBox(schema);
}

function slider() {
  const [input, readout] = [element("input", { type: "range" }), element("output", { ariaHidden: "true" })];
  let shown;
  const show = ({ stops, value, words }) => {
    shown = stops;
    Object.assign(input, { max: stops.length - 1, value: stops.indexOf(value), ariaValueText: words });
    readout.value = words;
    paintTrack(input);
  };
  return { input, read: () => shown[input.valueAsNumber], show, readout };
}

function menu(choices) {
  const input = element("select", {}, ...choices.map((choice) => new Option(choice)));
  const show = ({ value }) => (input.selectedIndex = choices.indexOf(value));
  return { input, read: () => choices[input.selectedIndex], show };
}

function checkbox() {
  const input = element("input", { type: "checkbox" });
  return { input, read: () => input.checked, show: ({ value }) => (input.checked = value) };
}

function numberBox({ type, minimum = "", maximum = "" }) {
  const input = element("input", { type: "number", min: minimum, max: maximum, step: type === "integer" ? 1 : "any" });
  return typed(input, () => (input.value === "" ? null : input.valueAsNumber));
}

function textBox(schema) {
  const input = element("input", { type: "text" });
  return typed(input, () => (input.value === "" && schema.default == null ? null : input.value));
}

/** What is being typed is left alone until its value changes. */
function typed(input, read) {
  let shown;
  const show = ({ value }) => {
    if (value !== shown) input.value = (shown = value) ?? "";
  };
  return { input, read, show };
}

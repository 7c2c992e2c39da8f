/** A form field for each kind of property in a JSON schema: `{ node, input, read(), describe() }`. */

import { element, paintTrack } from "./dom.js";
import { hertz, quantity } from "./format.js";

const LOWEST_HZ = 20;
const HIGHEST_HZ = 20000;
const STOPS_PER_OCTAVE = 8;

export function createField(id, name, schema, value, sampleRate) {
  const [, title, unit = ""] = (schema.title ?? name).match(/^(.*?)(?: \(([^()]*)\))?$/s);
  const { input, read, readout } = control(name, schema, value, unit, sampleRate);
  input.id = `param-${id}`;
  const label = element("label", { htmlFor: input.id }, readout || !unit ? title : schema.title);
  const node = element("div", { className: schema.type === "boolean" ? "switch" : "field" }, label);
  node.append(...(readout ? [readout, input] : [input]));
  if (schema.description) {
    node.append(element("small", { id: `about-${id}` }, schema.description));
    input.setAttribute("aria-describedby", `about-${id}`);
  }
  const inWords = () => (schema.type === "boolean" ? ["off", "on"][Number(read())] : quantity(read() ?? "none", unit));
  return { node, input, read, describe: () => `${title} ${readout?.value ?? inWords()}` };
}

function control(name, schema, value, unit, sampleRate) {
  if (schema.enum) return menu(schema.enum, value);
  if (schema.type === "boolean") return checkbox(value);
  if (schema.type !== "number" && schema.type !== "integer") return textBox(value);
  const low = schema.minimum ?? schema.exclusiveMinimum;
  const high = schema.maximum ?? schema.exclusiveMaximum;
  if (low === undefined || high === undefined || value == null) return numberBox(schema, value);

  // Only audio frequencies get octaves: a parameter in Hz may as well be a tremolo's rate.
  const isPitch = name.endsWith("_hz") && low >= 0 && high >= 1000;
  const stops = isPitch ? octaveStops() : evenStops(low, high, schema);
  const fits = (stop) =>
    stop >= low &&
    stop <= high &&
    stop !== schema.exclusiveMinimum &&
    stop !== schema.exclusiveMaximum &&
    !(isPitch && stop >= sampleRate / 2);
  const allowed = [...new Set([low, ...stops, high, schema.default ?? value, value])]
    .filter(fits)
    .sort((a, b) => a - b);
  return slider(allowed, value, isPitch ? hertz : (stop) => quantity(stop, unit));
}

function octaveStops() {
  const count = Math.floor(STOPS_PER_OCTAVE * Math.log2(HIGHEST_HZ / LOWEST_HZ)) + 1;
  return Array.from({ length: count }, (_, i) => Number((LOWEST_HZ * 2 ** (i / STOPS_PER_OCTAVE)).toPrecision(2)));
}

/** At most 200 round numbers. */
function evenStops(low, high, { type, multipleOf }) {
  const finest = multipleOf ?? (type === "integer" ? 1 : 10 ** Math.ceil(Math.log10((high - low || 1) / 200)));
  const step = finest * 10 ** Math.max(0, Math.ceil(Math.log10((high - low) / finest / 200)));
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, i) => Number(((first + i) * step).toPrecision(12)));
}

function slider(stops, value, describe) {
  const input = element("input", { type: "range", max: stops.length - 1 });
  input.value = stops.includes(value) ? stops.indexOf(value) : stops.length - 1;
  const readout = element("output", { ariaHidden: "true" });
  const read = () => stops[input.valueAsNumber];
  const show = () => {
    readout.value = input.ariaValueText = describe(read());
    paintTrack(input);
  };
  input.addEventListener("input", show);
  show();
  return { input, read, readout };
}

function menu(choices, value) {
  const input = element("select", {}, ...choices.map((choice) => new Option(choice)));
  input.selectedIndex = choices.indexOf(value);
  return { input, read: () => choices[input.selectedIndex] };
}

function checkbox(value) {
  const input = element("input", { type: "checkbox", checked: value });
  return { input, read: () => input.checked };
}

function numberBox({ type, minimum = "", maximum = "" }, value) {
  const step = type === "integer" ? 1 : "any";
  const input = element("input", { type: "number", min: minimum, max: maximum, step, value: value ?? "" });
  return { input, read: () => (input.value === "" ? null : input.valueAsNumber) };
}

function textBox(value) {
  const input = element("input", { type: "text", value: value ?? "" });
  return { input, read: () => (input.value === "" && value == null ? null : input.value) };
}

/** A pipeline's parameters, from its JSON schema: which get a field, the values that a slider has, and their words. */

import { hertz, quantity } from "../shared/format.js";

const SCALARS = ["number", "integer", "boolean", "string"];
const LOWEST_HZ = 20;
const LOWEST_LOW_PASS_HZ = 200;
const HIGHEST_HZ = 20000;
const STOPS_PER_OCTAVE = 8;

/** Each is `{ name, schema, title, unit, stops, value, words, isLive, isDefault }`. Only a slider's has `stops`. */
export function parametersOf(params, values, sampleRate) {
  return settable(params).map(([name, schema]) => {
    const [, title, unit = ""] = (schema.title ?? name).match(/^(.*?)(?: \(([^()]*)\))?$/s);
    const usual = schema.default ?? null;
    const wanted = name in values ? values[name] : usual;
    const stops = stopsOf(name, schema, wanted, sampleRate);
    const value = !stops || stops.includes(wanted) ? wanted : Math.max(...stops);
    const words = inWords(name, schema, value, unit);
    return { name, schema, title, unit, stops, value, words, isLive: schema.live === true, isDefault: value === usual };
  });
}

function inWords(name, schema, value, unit) {
  if (schema.type === "boolean") return value ? "on" : "off";
  if (value !== null && isPitch(name, schema)) return value === 0 && canBeOff(schema) ? "off" : hertz(value);
  return quantity(value ?? "none", unit);
}

const lowOf = (schema) => schema.minimum ?? schema.exclusiveMinimum;
const highOf = (schema) => schema.maximum ?? schema.exclusiveMaximum;
const canBeOff = ({ description = "" }) => description.includes("0 is off");
// Only audio frequencies get octaves: a parameter in Hz may as well be a tremolo's rate.
const isPitch = (name, schema) => name.endsWith("_hz") && lowOf(schema) >= 0 && highOf(schema) >= 1000;

function stopsOf(name, schema, value, sampleRate) {
  const [low, high, inOctaves] = [lowOf(schema), highOf(schema), isPitch(name, schema)];
  if (schema.enum || low === undefined || high === undefined || value === null) return null;
  const fits = (stop) =>
    stop >= low &&
    stop <= high &&
    stop !== schema.exclusiveMinimum &&
    stop !== schema.exclusiveMaximum &&
    !(inOctaves && stop >= sampleRate / 2);
  const steps = inOctaves ? octaveStops() : evenStops(low, high, schema);
  const stops = [...new Set([low, ...steps, high, schema.default ?? value, value])].filter(fits).sort((a, b) => a - b);
  // A low-pass that is off cuts least, and so lies next to the highest frequency.
  const isLowPass = inOctaves && name.includes("lowpass") && canBeOff(schema);
  return isLowPass ? [...stops.filter((stop) => stop >= LOWEST_LOW_PASS_HZ), 0] : stops;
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

/** The properties that get a field, with enum classes and optional types looked through. */
function settable({ properties = {}, $defs = {} }) {
  const resolve = (schema) => {
    const inner = schema.$ref ? $defs[schema.$ref.split("/").pop()] : schema.anyOf?.find(({ type }) => type !== "null");
    return inner ? { ...resolve(inner), title: undefined, description: undefined, ...schema } : schema;
  };
  return Object.entries(properties)
    .map(([name, schema]) => [name, resolve(schema)])
    .filter(([, schema]) => schema.enum || (SCALARS.includes(schema.type) && !("const" in schema)))
    .filter(([name, schema]) => !(name === "direction" && schema.enum?.includes("encode"))); // a codec's codes
}

/** The pipeline picker and the chosen pipeline's parameters, built from /v1/pipelines. */

import { byId } from "./dom.js";
import { createField } from "./fields.js";

const SCALARS = ["number", "integer", "boolean", "string"];

/** Fires "adjust" as a value moves, and "settle" once the user lets go of it. */
export class Controls extends EventTarget {
  #picker = byId("pipeline");
  #pipelines = [];
  #fields = [];
  #remembered = new Map(); // each pipeline's values, for coming back to it
  #sampleRate = 48000;

  constructor() {
    super();
    this.#picker.onchange = () => {
      this.#render();
      this.#announce("adjust", "settle");
    };
  }

  get pipeline() {
    return this.#picker.value;
  }

  get params() {
    return Object.fromEntries(this.#fields.map(({ name, read }) => [name, read()]));
  }

  /** Differs between two settings when going from one to the other takes a new stream. */
  get streamIdentity() {
    return JSON.stringify([this.pipeline, this.#fields.filter(({ live }) => !live).map(({ read }) => read())]);
  }

  offer(pipelines) {
    this.#pipelines = pipelines;
    this.#picker.replaceChildren(...pipelines.map(({ name }) => new Option(name, name, false, name === "denoise")));
    this.#picker.disabled = false;
    this.#render();
  }

  /** Keep frequencies below half of this rate. */
  fitTo(sampleRate) {
    if (sampleRate === this.#sampleRate) return;
    this.#sampleRate = sampleRate;
    this.#render();
  }

  #render() {
    const { description, params } = this.#pipelines[this.#picker.selectedIndex];
    const values = this.#remembered.get(this.pipeline) ?? {};
    this.#fields = settable(params).map(([name, schema]) => {
      const field = createField(name, schema, values[name] ?? schema.default, this.#sampleRate);
      const live = schema.live === true;
      if (live && field.input.type === "range") field.input.oninput = () => this.#announce("adjust");
      field.input.onchange = () => this.#announce("adjust", "settle");
      return { ...field, name, live };
    });
    byId("description").textContent = description;
    byId("fields").replaceChildren(...this.#fields.map(({ node }) => node));
  }

  #announce(...types) {
    this.#remembered.set(this.pipeline, this.params);
    for (const type of types) this.dispatchEvent(new Event(type));
  }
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

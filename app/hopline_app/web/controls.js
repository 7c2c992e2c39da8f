/** A chain of pipelines and their parameters, built from /v1/pipelines. */

import { byId } from "./dom.js";
import { createField } from "./fields.js";
import { Settings } from "./settings.js";

const SCALARS = ["number", "integer", "boolean", "string"];
const MOST_PARTS = 8;

/** Fires "adjust" as a value moves, and "settle" once the user lets go of it. */
export class Controls extends EventTarget {
  #pipelines = new Map();
  #parts = [];
  #remembered = new Map(); // each pipeline's values, for coming back to it
  #sampleRate = 48000;

  constructor() {
    super();
    byId("add-part").onclick = () => {
      this.#change([...this.#chain, this.#favourite("level")]);
      this.#parts.at(-1).picker.focus();
    };
  }

  get settings() {
    return new Settings(
      this.#parts.map(({ name, fields }) => ({
        name,
        events: this.#pipelines.get(name).events,
        fields: fields.map(({ name, read, describe, isLive, usual }) => {
          return { name, value: read(), text: describe(), isLive, isDefault: read() === usual };
        }),
      })),
    );
  }

  /** Show these settings, and fire nothing. */
  set settings({ parts }) {
    this.#remember(parts);
    this.#render(parts.map(({ name }) => name));
  }

  offer(pipelines) {
    this.#pipelines = new Map(pipelines.map((pipeline) => [pipeline.name, pipeline]));
    this.#parts = [];
    this.#render([this.#favourite("denoise")]);
  }

  /** Make sure that the chain has this pipeline, if the server does, and fire nothing. */
  include(name) {
    if (this.#unused.includes(name)) this.#render([name]);
  }

  /** Keep frequencies below half of this rate. */
  fitTo(sampleRate) {
    if (sampleRate === this.#sampleRate) return;
    this.#sampleRate = sampleRate;
    this.#render(this.#chain);
  }

  get #chain() {
    return this.#parts.map(({ name }) => name);
  }

  get #unused() {
    return [...this.#pipelines.keys()].filter((name) => !this.#chain.includes(name));
  }

  #favourite(name) {
    return this.#unused.includes(name) ? name : this.#unused[0];
  }

  #change(chain) {
    this.#render(chain);
    this.#announce("adjust", "settle");
  }

  #render(chain) {
    const focused = byId("parts").contains(document.activeElement) && document.activeElement.id;
    this.#parts = chain.map((name, index) => this.#createPart(name, index, chain));
    byId("parts").replaceChildren(...this.#parts.map(({ node }) => node));
    byId("add-part").disabled = chain.length === MOST_PARTS || this.#unused.length === 0;
    if (focused) (byId(focused) ?? byId("add-part")).focus({ preventScroll: true });
  }

  #createPart(name, index, chain) {
    const { description, params } = this.#pipelines.get(name);
    const node = byId("part").content.firstElementChild.cloneNode(true);
    const [label, picker, remove, about] = node.querySelectorAll("label, select, button, small");

    // A pipeline's parameters go by its name, so it can be in a chain only once.
    const others = chain.toSpliced(index, 1);
    const choices = [...this.#pipelines.keys()].filter((choice) => !others.includes(choice));
    picker.append(...choices.map((choice) => new Option(choice, choice, false, choice === name)));
    picker.id = `part-${index}`;
    picker.onchange = () => this.#change(chain.with(index, picker.value));
    picker.setAttribute("aria-describedby", (about.id = `about-part-${index}`));
    about.textContent = description;
    Object.assign(label, { htmlFor: picker.id, textContent: index === 0 ? "Pipeline" : `Step ${index + 1}` });
    Object.assign(remove, { id: `remove-${index}`, ariaLabel: `Remove ${name}`, hidden: others.length === 0 });
    remove.onclick = () => this.#change(others);

    const values = this.#remembered.get(name) ?? {};
    const fields = settable(params).map(([key, schema]) => {
      const field = createField(`${index}-${key}`, key, schema, values[key] ?? schema.default, this.#sampleRate);
      const isLive = schema.live === true;
      if (isLive && field.input.type === "range") field.input.oninput = () => this.#announce("adjust");
      field.input.onchange = () => this.#announce("adjust", "settle");
      return { ...field, name: key, isLive, usual: schema.default ?? null };
    });
    node.append(...fields.map((field) => field.node));
    return { name, node, picker, fields };
  }

  #remember(parts) {
    for (const { name, fields } of parts) {
      this.#remembered.set(name, Object.fromEntries(fields.map((field) => [field.name, field.value])));
    }
  }

  #announce(...types) {
    this.#remember(this.settings.parts);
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

/** What the controls said at one moment. It never changes, so a result or a stream can keep the one that made it. */
export class Settings {
  /** Each part is `{ name, events, fields }`, and each field `{ name, value, text, isLive, isDefault }`. */
  constructor(parts) {
    this.parts = parts;
  }

  get pipeline() {
    return this.parts.map(({ name }) => name).join(",");
  }

  get params() {
    return this.#values(() => true);
  }

  get marksSpeech() {
    return this.parts.some(({ events }) => events?.includes("speech"));
  }

  /** Such as "isolate → level (Target −18 dBFS)". Values that are left at their default go unsaid. */
  get label() {
    const describe = ({ name, fields }) => {
      const chosen = fields.filter(({ isDefault }) => !isDefault).map(({ text }) => text);
      return chosen.length > 0 ? `${name} (${chosen.join(", ")})` : name;
    };
    return this.parts.map(describe).join(" → ");
  }

  equals(other) {
    return this.#agrees(other, () => true);
  }

  /** Whether a stream with these settings can be updated to the others. */
  sharesStreamWith(other) {
    return this.#agrees(other, ({ isLive }) => !isLive);
  }

  #agrees(other, counts) {
    const key = (settings) => JSON.stringify([settings.pipeline, settings.#values(counts)]);
    return key(this) === key(other);
  }

  #values(counts) {
    const key = (part, field) => (this.parts.length > 1 ? `${part.name}.${field.name}` : field.name);
    return Object.fromEntries(
      this.parts.flatMap((part) => part.fields.filter(counts).map((field) => [key(part, field), field.value])),
    );
  }
}

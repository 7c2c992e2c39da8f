/** Numbers as people read them. */

export function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

export function hertz(hz) {
  return hz < 1000 ? `${hz} Hz` : `${hz / 1000} kHz`;
}

export function quantity(value, unit) {
  return `${String(value).replace(/^-/, "−")} ${unit}`.trim();
}

/** WAV in both directions. A browser's own decoder lacks some of the server's sample formats, and reads whole files. */

const HEAD_BYTES = 4096;
const EXTENSIBLE = 0xfffe;

// By format tag and bits per sample.
const SAMPLE_READERS = {
  "1/8": (view, at) => (view.getUint8(at) - 128) / 2 ** 7,
  "1/16": (view, at) => view.getInt16(at, true) / 2 ** 15,
  "1/24": (view, at) => (view.getInt8(at + 2) * 2 ** 16 + view.getUint16(at, true)) / 2 ** 23,
  "1/32": (view, at) => view.getInt32(at, true) / 2 ** 31,
  "3/32": (view, at) => view.getFloat32(at, true),
  "3/64": (view, at) => view.getFloat64(at, true),
  "6/8": (view, at) => fromALaw(view.getUint8(at) ^ 0x55) / 2 ** 15,
  "7/8": (view, at) => fromMuLaw(view.getUint8(at) ^ 0xff) / 2 ** 15,
};

function fromALaw(byte) {
  const [segment, step] = [(byte >> 4) & 7, ((byte & 15) << 4) + 8];
  return (byte & 128 ? 1 : -1) * (segment ? (step + 256) << (segment - 1) : step);
}

function fromMuLaw(byte) {
  return (byte & 128 ? -1 : 1) * (((((byte & 15) << 3) + 132) << ((byte >> 4) & 7)) - 132);
}

/** Read at most `mostSamples`, over all channels, of a WAV that the server or `writeWav` made. */
export async function readWav(blob, mostSamples, mostChannels = Infinity) {
  const { read, channels, sampleRate, width, start, bytes } = parseHead(await blob.slice(0, HEAD_BYTES).arrayBuffer());
  const frames = Math.floor(bytes / width / channels);
  const length = Math.min(frames, Math.floor(mostSamples / channels));
  if (length === 0) throw Object.assign(new Error("this file holds no audio"), { code: "empty_file" });
  const view = new DataView(await blob.slice(start, start + length * channels * width).arrayBuffer());
  const buffer = new AudioBuffer({ length, numberOfChannels: Math.min(channels, mostChannels), sampleRate });
  for (let channel = 0; channel < buffer.numberOfChannels; channel++) {
    const samples = buffer.getChannelData(channel);
    for (let i = 0; i < length; i++) samples[i] = read(view, (i * channels + channel) * width);
  }
  return { buffer, isWhole: length === frames };
}

function parseHead(head) {
  const view = new DataView(head);
  const [u16, u32] = [(at) => view.getUint16(at, true), (at) => view.getUint32(at, true)];
  const chunks = {};
  for (let at = 12; !chunks.data; at += 8 + u32(at + 4) + (u32(at + 4) % 2)) {
    chunks[String.fromCharCode(...new Uint8Array(head, at, 4))] = at + 8;
  }
  const format = chunks["fmt "];
  const tag = u16(format) === EXTENSIBLE ? u16(format + 24) : u16(format);
  return {
    read: SAMPLE_READERS[`${tag}/${u16(format + 14)}`],
    channels: u16(format + 2),
    sampleRate: u32(format + 4),
    width: u16(format + 14) / 8,
    start: chunks.data,
    bytes: u32(chunks.data - 4),
  };
}

export function toInt16(samples) {
  return new Int16Array(samples.map((sample) => Math.max(-32768, Math.min(32767, Math.round(sample * 32768)))));
}

/** A mono WAV of a Blob of 16-bit samples. */
export function writeWav(samples, sampleRate) {
  const [u16, u32] = [(...values) => Uint16Array.from(values), (...values) => Uint32Array.from(values)];
  const format = ["fmt ", u32(16), u16(1, 1), u32(sampleRate, 2 * sampleRate), u16(2, 16)];
  const data = ["data", u32(samples.size), samples];
  return new Blob(["RIFF", u32(36 + samples.size), "WAVE", ...format, ...data], { type: "audio/wav" });
}

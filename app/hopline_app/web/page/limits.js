/** What keeps the page's memory bounded. The server has limits of its own. */

export const MOST_RECORDING_S = 300;
export const MOST_FILE_BYTES = 500e6; // of a file, and of its audio as WAV; browsers keep large blobs on disk
export const MOST_PREVIEW_SAMPLES = 300 * 48000 * 2; // over all channels

import { errorFromBody, HoplineError } from "./errors.js";

/** POST a file and return the response as a Blob. Unlike fetch, XMLHttpRequest reports an upload's progress. */
export function upload(url, file, { headers, onProgress = () => {}, signal }) {
  signal?.throwIfAborted();
  const request = new XMLHttpRequest();
  const abort = () => request.abort();
  const report = (phase) => (event) => onProgress({ phase, loaded: event.loaded, total: event.total });

  request.open("POST", url);
  request.responseType = "blob";
  request.setRequestHeader("Content-Type", "application/octet-stream");
  for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
  request.upload.onprogress = report("upload");
  request.upload.onload = report("process");
  request.onprogress = report("download");
  signal?.addEventListener("abort", abort);

  return new Promise((resolve, reject) => {
    request.onload = async () => {
      if (request.status === 200) resolve(request.response);
      else reject(errorFromBody(request.status, await request.response.text()));
    };
    request.onerror = () =>
      reject(new HoplineError("refused", "the upload was cut off; the file may be unreadable or too large"));
    request.onabort = () => reject(signal?.reason ?? new DOMException("the upload was stopped", "AbortError"));
    request.send(file);
  }).finally(() => signal?.removeEventListener("abort", abort));
}

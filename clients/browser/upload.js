import { errorFromBody, HoplineError } from "./errors.js";

/** POST a file, and return the result as a File. */
export async function upload(url, file, { headers, onProgress = () => {}, onWarning = () => {}, signal }) {
  const post = globalThis.XMLHttpRequest ? postFromBrowser : (await import("./node-post.js")).post;
  await checkReadable(file);
  signal?.throwIfAborted();
  const options = { headers: { ...headers, "Content-Type": "application/octet-stream" }, onProgress, signal };
  const { status, header, body } = await post(url, file, options).catch(async (cause) => {
    signal?.throwIfAborted();
    if (cause?.name === "AbortError") throw cause;
    await checkReadable(file);
    throw new HoplineError("refused", "the upload was cut off; the file may be too large for a proxy on the way", {
      cause,
    });
  });
  if (status !== 200) throw errorFromBody(status, await body.text());
  for (const warning of JSON.parse(header("hopline-warnings") ?? "[]")) onWarning(warning);
  const stem = file.name?.replace(/(.)\.[^.]*$/, "$1") ?? "result";
  const suffix = header("hopline-format") ?? url.searchParams.get("format") ?? "wav";
  return new File([body], `${stem}.${suffix}`, { type: header("content-type") });
}

/** A File stands for a path, and an upload of one that has gone fails as a broken connection does. */
async function checkReadable(file) {
  const reader = file.stream?.().getReader();
  await reader?.read().catch((cause) => {
    const why = "it has been moved, changed or deleted since it was chosen, or it is a folder";
    throw new HoplineError("unreadable_file", `the file cannot be read: ${why}`, { cause });
  });
  await reader?.cancel();
}

/** Unlike fetch, XMLHttpRequest reports an upload's progress. */
function postFromBrowser(url, file, { headers, onProgress, signal }) {
  const request = new XMLHttpRequest();
  const abort = () => request.abort();
  const report = (phase) => (event) => onProgress({ phase, loaded: event.loaded, total: event.total });

  request.open("POST", url);
  request.responseType = "blob";
  for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
  request.upload.onprogress = report("upload");
  request.upload.onload = report("process");
  request.onprogress = report("download");
  signal?.addEventListener("abort", abort);

  return new Promise((resolve, reject) => {
    const header = (name) => request.getResponseHeader(name);
    request.onload = () => resolve({ status: request.status, header, body: request.response });
    request.onerror = () => reject();
    request.onabort = () => reject(new DOMException("the upload was stopped", "AbortError"));
    request.send(file);
  }).finally(() => signal?.removeEventListener("abort", abort));
}

/** An upload in Node. Its fetch would give up on a result that takes five minutes, and reports no progress. */

import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { pipeline } from "node:stream/promises";

export async function post(url, file, { headers, onProgress, signal }) {
  const blob = file instanceof Blob ? file : new Blob([file]);
  const options = { method: "POST", headers: { ...headers, "Content-Length": blob.size }, signal };
  const request = (url.protocol === "https:" ? https : http).request(url, options);

  async function* reported(phase, pieces, total) {
    let loaded = 0;
    for await (const piece of pieces) {
      yield piece;
      onProgress({ phase, loaded: (loaded += piece.length), total });
    }
  }

  try {
    // A refusal comes before the whole file is sent, and is what the caller should hear of.
    pipeline(reported("upload", blob.stream(), blob.size), request).then(
      () => onProgress({ phase: "process", loaded: blob.size, total: blob.size }),
      (error) => request.destroy(error),
    );
    const [response] = await once(request, "response");
    const pieces = [];
    for await (const piece of reported("download", response, Number(response.headers["content-length"] ?? 0))) {
      pieces.push(piece);
    }
    return { status: response.statusCode, header: (name) => response.headers[name], body: new Blob(pieces) };
  } finally {
    request.destroy();
  }
}

/** Every failure of this module. `code` is stable, and `message` names the cause. */
export class HoplineError extends Error {
  name = "HoplineError";

  constructor(code, message, options) {
    super(message, options);
    this.code = code;
  }
}

/** The error in an HTTP response's body, which a proxy may have written instead of the server. */
export function errorFromBody(status, text) {
  try {
    const { code, message } = JSON.parse(text);
    if (code && message) return new HoplineError(code, message);
  } catch {
    // Not JSON, so the status is all that there is to tell.
  }
  return new HoplineError("http_error", `the server answered with HTTP status ${status}`);
}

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

const CURABLE = [
  ...["unreachable", "connection_lost", "refused", "http_error"],
  ...["draining", "server_full", "too_many_uploads", "idle_timeout", "internal_error"],
  "origin_not_allowed", // a proxy's error page has no CORS headers, and so looks the same
];

/** Whether the same request may succeed later, or on another replica. */
export const isCurable = (error) => CURABLE.includes(error.code);

/** A listener that throws is reported as any event's would be, and leaves its caller as it was. */
export function tell(listener, value) {
  try {
    listener?.(value);
  } catch (error) {
    queueMicrotask(() => {
      throw error;
    });
  }
}

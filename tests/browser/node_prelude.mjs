/** What each script of test_node.py starts with. */

import { once } from "node:events";
import { readFileSync } from "node:fs";
import net from "node:net";
import { Hopline, HoplineError } from "hopline";

const given = JSON.parse(readFileSync(0, "utf8"));
const codeOf = (attempt) => attempt.then(() => "none", (error) => (error instanceof HoplineError ? error.code : error.name));

async function until(condition) {
  const deadline = Date.now() + 60_000;
  while (!condition()) {
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${condition}`);
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
}

/** Stands where a load balancer would. New connections go to its `port`, and `cut` drops the open ones. */
const balancer = { port: given.port, sockets: [], cut: () => balancer.sockets.forEach((socket) => socket.destroy()) };
const listener = net.createServer((near) => {
  const far = net.connect(balancer.port, "127.0.0.1");
  for (const [from, to] of [[near, far], [far, near]]) {
    from.unref().on("error", () => to.destroy()).pipe(to);
    balancer.sockets.push(from);
  }
});
await once(listener.unref().listen(0, "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${listener.address().port}`;

/** A stream, and all that it has told its listeners. */
async function open(options, patience = { retrySeconds: 120, timeoutSeconds: 60 }) {
  const [output, states] = [[], []];
  const onAudio = (samples) => samples.forEach((sample) => output.push(sample));
  const onState = (state) => states.push(state);
  const stream = await new Hopline(url, patience).stream({ sampleRate: 16000, onAudio, onState, ...options });
  return { stream, output, states };
}

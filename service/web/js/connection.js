// Notices that the server is away, says so, and has calls made again once it is back.
//
// A frozen server refuses nothing, and an honest call may take a minute. So no call has a deadline: while one waits in
// silence, /healthz is asked whether anyone is there.
import { Store } from "./store.js";

const SILENCE_MS = 3000;
const PROBE_DEADLINE_MS = 6000;
const RETRY_MS = 1500;
const AWAY = "The server is not answering.";

/** `troubles` are the errors behind the calls that are being made again. */
export const connection = new Store({ away: false, troubles: [] });

const waiting = new Set();
let lastHeard = 0;
let probing = null;

export const unreachable = () => Object.assign(new Error(AWAY), { status: 0 });
export const outage = ({ away, troubles }) => (away ? AWAY : troubles[0]?.message.replace(/ (Try|Retry) .*/s, ""));
export const heard = () => void (lastHeard = performance.now());
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function answers() {
  const response = await fetch("./healthz", { cache: "no-store", signal: AbortSignal.timeout(PROBE_DEADLINE_MS) }).catch(() => null);
  return Boolean(response?.ok);
}

async function probe() {
  while (!(await answers())) {
    connection.update({ away: true });
    await pause(RETRY_MS);
  }
  // Calls from before an outage may hang on connections that no longer exist.
  if (connection.state.away) for (const call of waiting) call.abort();
  connection.update({ away: false });
  heard();
}

const serverIsThere = () => (probing ??= probe().finally(() => (probing = null)));
setInterval(() => waiting.size && performance.now() - lastHeard > SILENCE_MS && serverIsThere(), 1000);

/** Runs `call(signal)` under watch. If it is cut off, or fails without an answer, it throws `unreachable()`. */
export async function watched(call, signal) {
  const own = new AbortController();
  if (waiting.size === 0) heard();
  waiting.add(own);
  try {
    return await call(signal ? AbortSignal.any([own.signal, signal]) : own.signal);
  } catch (error) {
    signal?.throwIfAborted();
    throw "status" in error ? error : unreachable();
  } finally {
    waiting.delete(own);
  }
}

/** No answer, a proxy with nothing behind it, or a server whose database or storage is away. */
export const isOutage = ({ status }) => [0, 502, 503, 504].includes(status);

/** The result of `call()`, which is made again for as long as `mayPass(error)` and `signal` is not aborted. */
export async function persist(call, signal, mayPass = (error) => isOutage(error) || error.status === 429) {
  let trouble;
  const note = (error) => {
    if (error || trouble) connection.update({ troubles: [...connection.state.troubles, error].filter((one) => one && one !== trouble) });
    trouble = error;
  };
  try {
    for (;;) {
      signal.throwIfAborted();
      try {
        return await call();
      } catch (error) {
        if (signal.aborted || !mayPass(error)) throw error;
        note(error);
        await Promise.all([serverIsThere(), pause(RETRY_MS)]);
      }
    }
  } finally {
    note(null);
  }
}

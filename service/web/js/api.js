// Calls to the server. Paths are relative, so that the page also works under a proxy's prefix.
import { heard, isOutage, persist, unreachable, watched } from "./connection.js";
import { session, tokenRefused } from "./session.js";

const MAX_BROKEN_UPLOADS = 3;
// What a proxy's own error page means.
const FROM_PROXY = { 413: "The upload is larger than the proxy in front of the server allows. Send fewer files, or ask whoever runs it." };

export const isUnfinished = (job) => job.status === "queued" || job.status === "running";
export const jobPath = (id) => `/v1/jobs/${encodeURIComponent(id)}`;

const authorisation = (token) => (token ? { Authorization: `Bearer ${token}` } : {});

function refusal(token, status, type, body) {
  if (status === 401) tokenRefused(token);
  const { detail, fix } = type?.includes("problem+json") ? JSON.parse(body) : {};
  const plain = isOutage({ status }) ? unreachable().message : `The server answered with status ${status}.`;
  return Object.assign(new Error(detail ?? FROM_PROXY[status] ?? plain), { status, fix });
}

/** Gives `read(response)`. The body is read under watch too, as a server can stop half-way through it. */
export function request(path, { method, token = session.state.token, read = () => null } = {}) {
  return watched(async (signal) => {
    const response = await fetch(`.${path}`, { method, signal, headers: authorisation(token) });
    if (!response.ok) throw refusal(token, response.status, response.headers.get("Content-Type"), await response.text());
    return read(response);
  });
}

export const getText = (path) => request(path, { read: (response) => response.text() });
export const getBlob = (path) => request(path, { read: (response) => response.blob() });
export const getJson = async (path) => JSON.parse(await getText(path));

/** By XMLHttpRequest, as fetch does not report an upload's progress. */
function post(path, form, token, headers, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", `.${path}`);
    for (const header of Object.entries({ ...authorisation(token), ...headers })) call.setRequestHeader(...header);
    call.upload.onprogress = (event) => (heard(), onProgress(event.loaded / event.total));
    call.onerror = call.onabort = () => reject(unreachable());
    call.onload = () =>
      call.status < 300 ? resolve(call.response) : reject(refusal(token, call.status, call.getResponseHeader("Content-Type"), call.response));
    signal.onabort = () => call.abort();
    call.send(form);
  });
}

/** Posts `fields`, a list of [name, value] or [name, file, path], and again after an outage. So it must do no harm twice: see `newKey`. */
export async function upload(path, fields, { signal = new AbortController().signal, key, onProgress = () => {} } = {}) {
  const form = new FormData();
  for (const field of fields) form.append(...field);
  const { token } = session.state;
  const send = () => watched((cut) => post(path, form, token, key && { "Idempotency-Key": key }, onProgress, cut), signal);
  // A whole outage breaks one upload. A file that has gone from the disk breaks every one, and looks the same.
  let broken = 0;
  try {
    return JSON.parse(await persist(send, signal, (error) => isOutage(error) && (error.status > 0 || ++broken < MAX_BROKEN_UPLOADS)));
  } catch (error) {
    throw error.status === 0 ? new Error("The upload keeps breaking off. If a file has changed or moved since you chose it, choose it again.") : error;
  }
}

/** The server makes one job of all requests with one key. Not `randomUUID`, which a page without TLS lacks. */
export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Saves a result of `job` under its model's name. A plain link could not carry the token. */
export async function download(job, path, ending) {
  const href = URL.createObjectURL(await getBlob(path));
  Object.assign(document.createElement("a"), { href, download: job.model_name.replace(/(?<=.)\.[^.]*$/, "") + ending }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

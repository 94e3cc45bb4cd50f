// Calls to the server. Paths are relative, so that the page also works under a proxy's prefix.
const TOKEN_KEY = "kpuforge.token";
const RECONNECT_MS = 1500;

export const isUnfinished = (job) => job.status === "queued" || job.status === "running";
export const jobPath = (id) => `/v1/jobs/${encodeURIComponent(id)}`;

/** Kept for this tab only, unless the user asks to be remembered. */
export function setToken(token, remember) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
  if (token) (remember ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
}

function authorisation() {
  const token = sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);
  return token ? { Authorization: `Bearer ${token}` } : {};
}

const unreachable = () => new Error("The server cannot be reached. Check that it is running, then try again.");

function refusal(status, type, body) {
  if (status === 401) dispatchEvent(new Event("unauthorised"));
  const problem = type?.includes("json") ? JSON.parse(body) : {};
  return Object.assign(new Error(problem.detail ?? `The server answered with status ${status}.`), { status, fix: problem.fix });
}

export async function request(path, { headers, ...settings } = {}) {
  const response = await fetch(`.${path}`, { ...settings, headers: { ...authorisation(), ...headers } }).catch(() => {
    throw unreachable();
  });
  if (!response.ok) throw refusal(response.status, response.headers.get("Content-Type"), await response.text());
  return response;
}

export const getJson = async (path) => (await request(path)).json();
export const getText = async (path) => (await request(path)).text();

/** Posts `fields`, a list of [name, value]. By XMLHttpRequest, as fetch does not report an upload's progress. */
export function upload(path, fields, onProgress = () => {}) {
  const form = new FormData();
  for (const [name, value] of fields) form.append(name, value);
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", `.${path}`);
    for (const header of Object.entries(authorisation())) call.setRequestHeader(...header);
    call.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    call.onerror = () => reject(unreachable());
    call.onload = () =>
      call.status < 300 ? resolve(JSON.parse(call.response)) : reject(refusal(call.status, call.getResponseHeader("Content-Type"), call.response));
    call.send(form);
  });
}

/** Saves a result under the name that the server gives it. A plain link could not carry the token. */
export async function download(path, fallbackName) {
  const response = await request(path);
  const given = response.headers.get("Content-Disposition")?.match(/filename\*=UTF-8''(.*)/)?.[1];
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: given ? decodeURIComponent(given) : fallbackName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Calls `onChange` as the job moves on, and last with the whole ended job. Rides out a server's restart. */
export async function follow(id, signal, onChange) {
  let seen = "0";
  while (!signal.aborted) {
    try {
      const job = await getJson(jobPath(id));
      if (signal.aborted) return;
      onChange({ ...job, offline: false });
      if (!isUnfinished(job)) return;
      // Not EventSource, which cannot carry the token either.
      const { body } = await request(job.links.events, { signal, headers: { "Last-Event-ID": seen } });
      for await (const line of lines(body)) {
        if (line.startsWith("id: ")) seen = line.slice(4);
        const event = line.startsWith("data: ") && JSON.parse(line.slice(6));
        if (event && isUnfinished(event)) onChange(event);
      }
    } catch (error) {
      if (error.status < 500 && error.status !== 429) throw error;
      if (!signal.aborted) onChange({ offline: true });
      await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
    }
  }
}

async function* lines(body) {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; reader && !(chunk = await reader.read()).done; ) {
    const parts = (rest + chunk.value).split("\n");
    rest = parts.pop();
    yield* parts;
  }
}

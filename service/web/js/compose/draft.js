// What has been filled in so far. It outlives the form, so that Back, another view or a new token loses nothing.
// All but the files also outlives a reload, after which a browser does not give them back.
import { Store } from "../store.js";

const drafts = new Map();

/** The calibration files that this tab sent, by job. The server lends a job's files only all together. */
export const sentFiles = new Map();

const EMPTY = {
  model: null,
  reading: null, // {progress, stop} of a model on its way to the server
  incomplete: null, // the files of a model that still lacks some of its weights
  modelProblem: null,
  preset: null,
  edits: {}, // options that the user set, over the preset's; null resets one
  setAside: null, // what was set for the model before
  files: [],
  notes: [], // about files that were left out
  tokenizer: [], // a language model's, with its settings
  evaluation: [],
  evaluationOrigin: null,
  evaluationNotes: [],
  forgotten: 0, // how many files a reload lost
  scheme: null,
  earlier: null, // the job to compile again
  kept: 0, // how many calibration files it lends
  keptFiles: [], // those, if this tab has them
  keptEvaluation: 0,
  keptScheme: false,
  sending: null, // {progress, stop} of the job on its way
  refusal: null,
  sent: false,
};
const OUTLIVES_RELOAD = ["model", "preset", "edits", "earlier", "kept", "keptEvaluation", "keptScheme", "sent"];

const keyOf = (user, again) => JSON.stringify(["kpuforge.draft", user, again]);

/** The draft of `user`, for a new job or for compiling the job `again`. A new one begins as `await start()`. */
export async function openDraft(user, again, start) {
  const key = keyOf(user, again);
  if (!drafts.has(key)) {
    const draft = new Store({ ...EMPTY, ...(JSON.parse(sessionStorage.getItem(key)) ?? (await start())) });
    draft.subscribe((state) => {
      const lasting = Object.fromEntries(OUTLIVES_RELOAD.map((field) => [field, state[field]]));
      const forgotten = state.forgotten + state.files.length + state.tokenizer.length + state.evaluation.length + Boolean(state.scheme);
      if (drafts.get(key) === draft) sessionStorage.setItem(key, JSON.stringify({ ...lasting, forgotten }));
    });
    drafts.set(key, draft);
  }
  return drafts.get(key);
}

function discard(key) {
  const { reading, sending } = drafts.get(key)?.state ?? {};
  drafts.delete(key);
  sessionStorage.removeItem(key);
  for (const upload of [reading, sending]) upload?.stop.abort();
}

export const discardDraft = (user, again) => discard(keyOf(user, again));
export const forgetDrafts = () => ([...drafts.keys()].forEach(discard), sentFiles.clear());

/** Changes that have become a job of their own are no longer what "compile again" should start from. */
export function discardIfSent(user, again) {
  if (JSON.parse(sessionStorage.getItem(keyOf(user, again)))?.sent) discardDraft(user, again);
}

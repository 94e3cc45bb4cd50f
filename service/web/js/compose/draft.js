// What has been filled in so far. It outlives the form, so that Back, another view or a new token loses nothing.
// All but the files also outlives a reload, after which a browser does not give them back.
import { Store } from "../store.js";

const drafts = new Map();

const EMPTY = {
  model: null,
  preset: null,
  edits: {}, // options that the user set, over the preset's; null resets one
  setAside: null, // the `preset` and `edits` of the model before
  files: [],
  scheme: null,
  earlier: null, // the job to compile again
  kept: [], // those of its calibration files that are still wanted
  keptScheme: false,
  forgotten: 0, // how many files a reload lost
  reading: null, // the model on its way to the server
  sending: null, // the job on its way
};
const OUTLIVES_RELOAD = ["model", "preset", "edits", "earlier", "kept", "keptScheme"];

/** The draft that `user` has under `name`. A new one begins as `await start()`. */
export async function openDraft(user, name, start) {
  const key = JSON.stringify(["kpuforge.draft", user, name]);
  if (!drafts.has(key)) {
    const draft = new Store({ ...EMPTY, ...(JSON.parse(sessionStorage.getItem(key)) ?? (await start())) });
    draft.subscribe((state) => {
      const lasting = Object.fromEntries(OUTLIVES_RELOAD.map((field) => [field, state[field]]));
      const forgotten = state.forgotten + state.files.length + Boolean(state.scheme);
      if (drafts.get(key) === draft) sessionStorage.setItem(key, JSON.stringify({ ...lasting, forgotten }));
    });
    drafts.set(key, draft);
  }
  return drafts.get(key);
}

export const emptyDraft = (draft) => (stopUploads(draft), draft.update({ ...EMPTY, modelProblem: null, notes: null, refusal: null }));

function stopUploads({ state }) {
  for (const upload of [state.reading, state.sending]) upload?.stop.abort();
}

export function forgetDrafts() {
  drafts.forEach(stopUploads);
  drafts.clear();
}

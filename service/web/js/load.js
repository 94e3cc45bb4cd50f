// What a view fetches from the server. It rides out outages, and offers another try after any other failure.
import { persist } from "./connection.js";
import { html, Notice, useEffect, useState } from "./ui.js";

/**
 * The outcome of `load(last value)`, run anew whenever `keys` change: {} while it first runs, then {value} or {error}.
 * To keep it fresh, `again(value)` gives the milliseconds until the next run, or nothing for no more.
 * `earlier` is the value for the keys before, for a view that would rather not go blank.
 */
export function useLoad(load, keys, again = () => null) {
  const [state, setState] = useState({ keys });
  const [tries, setTries] = useState(0);
  useEffect(() => {
    const stop = new AbortController();
    const run = async (last) => {
      const outcome = await persist(() => load(last), stop.signal).then((value) => ({ value }), (error) => ({ error }));
      if (stop.signal.aborted) return;
      setState({ keys, ...outcome });
      const delay = !outcome.error && again(outcome.value);
      if (delay) setTimeout(run, delay, outcome.value);
    };
    run();
    return () => stop.abort();
  }, [...keys, tries]);
  const retry = () => (setState({ keys }), setTries(tries + 1));
  return keys.every((key, index) => key === state.keys[index]) ? { ...state, retry } : { earlier: state.value };
}

/** Shows `children(value)` once a `useLoad` has it. */
export function Loaded({ state, children }) {
  if (state.error) {
    return html`<${Notice} tone="bad">${state.error.message}<div><button type="button" onClick=${state.retry}>Try again</button></div><//>`;
  }
  return "value" in state ? children(state.value) : html`<p class="quiet" role="status">Loading…</p>`;
}

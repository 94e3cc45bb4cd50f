// State that outlives the views that show it.
import { useLayoutEffect, useState } from "../vendor/preact-hooks.js";

export class Store {
  #listeners = new Set();

  constructor(state) {
    this.state = state;
  }

  update = (changes) => {
    this.state = { ...this.state, ...changes };
    for (const listener of this.#listeners) listener(this.state);
  };

  /** Returns the function that unsubscribes. */
  subscribe(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

/** The store's state. The calling view is drawn again when it changes. */
export function useStore(store) {
  const [, redraw] = useState(store.state);
  useLayoutEffect(() => (redraw(store.state), store.subscribe(redraw)), [store]);
  return store.state;
}

// The address, as in #/jobs/ID/layers?sort=Time. All that a view was told is in it, so Back, a reload and a link bring it back.
import { Store, useStore } from "./store.js";

function read() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { path: path || "/", query: Object.fromEntries(new URLSearchParams(query)) };
}

const address = new Store(read());
addEventListener("hashchange", () => address.update(read()));

export const useAddress = () => useStore(address);

/** Empty values are left out. */
export function withQuery(path, query) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return text ? `${path}?${text}` : path;
}

/** Goes to `path` with the present query and `changes`, as a step that Back undoes. */
export function visit(path, changes) {
  location.hash = withQuery(path, { ...address.state.query, ...changes });
}

/** Changes the query in place: Back leaves the view, and does not undo each key press. */
export function setQuery(changes) {
  const { path, query } = read();
  history.replaceState(null, "", `#${withQuery(path, { ...query, ...changes })}`);
  address.update(read());
}

/** Like `useState`, for a text that lives in the address. */
export function useParameter(name) {
  return [useAddress().query[name] ?? "", (value) => setQuery({ [name]: value })];
}

// Whose token this tab sends. It is read once and changed only together with the screen, so work is filed under the name shown.
import { Store } from "./store.js";

const KEY = "kpuforge.token";
const stored = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

/** `refused` is set once the server turns the token down. `note` says why the user changed, if they did not ask for it. */
export const session = new Store({ token: stored(), refused: false, note: null });

/** The token is kept for this tab only, unless the user asks to be remembered. */
export function signIn(token, remember) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY);
  (remember ? localStorage : sessionStorage).setItem(KEY, token);
  session.update({ token, refused: false, note: null });
}

export function signOut() {
  if (localStorage.getItem(KEY) === session.state.token) localStorage.removeItem(KEY);
  sessionStorage.clear();
  session.update({ token: null, refused: true, note: null });
}

export function tokenRefused(token) {
  if (token !== session.state.token || session.state.refused) return;
  session.update({ refused: true, note: token && "Your token has been revoked. Sign in with a new one of the same name, and you can go on where you were." });
}

addEventListener("storage", () => {
  const token = stored();
  if (token !== session.state.token) session.update({ token, refused: !token, note: `You signed ${token ? "in" : "out"} in another tab.` });
});

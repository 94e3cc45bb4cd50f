// The frame of the page: who is signed in, and which view the address names.
import { render } from "../vendor/preact.js";
import { getJson, setToken } from "./api.js";
import { Compose } from "./compose/compose.js";
import { Compare } from "./jobs/compare.js";
import { JobView } from "./jobs/job.js";
import { JobList } from "./jobs/list.js";
import { SignIn } from "./sign-in.js";
import { html, Loaded, Tabs, useEffect, useLoad, useRef, useState } from "./ui.js";

function View({ route: [view, first, second] }) {
  if (view === "jobs" && first) return html`<${JobView} key=${first} id=${first} tab=${second} />`;
  if (view === "jobs") return html`<${JobList} />`;
  if (view === "compare") return html`<${Compare} first=${first} second=${second} />`;
  return html`<${Compose} key=${first} again=${view === "again" ? first : null} />`;
}

function useWindowEvent(name, listener) {
  useEffect(() => {
    addEventListener(name, listener);
    return () => removeEventListener(name, listener);
  });
}

function App() {
  const [hash, setHash] = useState(location.hash);
  const [session, setSession] = useState(0);
  const account = useLoad(() => getJson("/v1/me"), [session]);
  const restart = () => setSession(session + 1);
  useWindowEvent("hashchange", () => setHash(location.hash));
  useWindowEvent("unauthorised", () => account.value && restart());
  // A file dropped beside its target would replace the page, and all that was filled in.
  for (const name of ["dragover", "drop"]) useWindowEvent(name, (event) => event.preventDefault());

  const route = hash.split("/").slice(1);
  const main = useRef();
  useEffect(() => {
    scrollTo(0, 0);
    main.current.focus({ preventScroll: true });
  }, [route[0], route[1]]);

  const section = ["jobs", "compare"].includes(route[0]) ? "#/jobs" : "#/";
  return html`<header class="masthead">
      <div>
        <a class="brand" href="#/"><img src="icon.svg" alt="" width="26" height="26" />kpuforge</a>
        <${Tabs} label="Main" links=${{ "#/": "Compile", "#/jobs": "Jobs" }} current=${section} />
        ${account.value?.token_required &&
        html`<span class="toolbar">
          <span class="quiet">${account.value.name}</span>
          <button type="button" class="more" onClick=${() => (setToken(null), restart())}>Sign out</button>
        </span>`}
      </div>
    </header>
    <main ref=${main} tabindex="-1">
      ${account.error?.status === 401
        ? html`<${SignIn} onDone=${restart} />`
        : html`<${Loaded} state=${account}>${() => html`<${View} route=${route} />`}<//>`}
    </main>
    <footer>Latencies are estimates: nothing here was timed on a board. All that this page does is in the <a href="openapi.json">HTTP API</a>.</footer>`;
}

render(html`<${App} />`, document.getElementById("app"));

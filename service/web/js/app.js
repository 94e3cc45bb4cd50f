// The frame of the page: who is signed in, whether the server is there, and which view the address names.
import { render } from "../vendor/preact.js";
import { useAddress } from "./address.js";
import { getJson } from "./api.js";
import { Compose } from "./compose/compose.js";
import { forgetDrafts } from "./compose/draft.js";
import { connection, outage } from "./connection.js";
import { Compare } from "./jobs/compare.js";
import { JobView } from "./jobs/job.js";
import { JobList } from "./jobs/list.js";
import { Loaded, useLoad } from "./load.js";
import { session, signOut } from "./session.js";
import { SignIn } from "./sign-in.js";
import { useStore } from "./store.js";
import { html, Notice, Tabs, useEffect, useRef } from "./ui.js";

function View({ route: [view, first, second], account }) {
  if (view === "jobs" && first) return html`<${JobView} key=${first} id=${first} tab=${second} account=${account} />`;
  if (view === "jobs") return html`<${JobList} account=${account} />`;
  if (view === "compare") return html`<${Compare} first=${first} second=${second} />`;
  return html`<${Compose} key=${first} user=${account.name} again=${view === "again" ? first : null} />`;
}

function Outage() {
  const trouble = outage(useStore(connection));
  return html`<div class="outage" role="status">${trouble && html`<p><strong>${trouble}</strong> Trying again… Nothing is lost, and this page will go on by itself.</p>`}</div>`;
}

function App() {
  const { token, refused, note } = useStore(session);
  const account = useLoad(async () => (refused ? null : getJson("/v1/me")), [token, refused]);
  const route = useAddress().path.split("/").slice(1);
  const main = useRef();
  useEffect(() => {
    scrollTo(0, 0);
    main.current.focus({ preventScroll: true });
  }, [route[0], route[1], refused]);

  const section = ["jobs", "compare"].includes(route[0]) ? "#/jobs" : "#/";
  const signedIn = (user) => html`${note && html`<${Notice}>${note} This tab now works as ${user.name}.<//>`}<${View} route=${route} account=${user} />`;
  return html`<header class="masthead">
      <div>
        <a class="brand" href="#/"><img src="icon.svg" alt="" width="26" height="26" />kpuforge</a>
        <${Tabs} label="Main" links=${{ "#/": "Compile", "#/jobs": "Jobs" }} current=${section} />
        ${account.value?.token_required &&
        html`<span class="toolbar">
          <span class="quiet">${account.value.name}</span>
          <button type="button" class="more" onClick=${() => (forgetDrafts(), signOut())}>Sign out</button>
        </span>`}
      </div>
    </header>
    <${Outage} />
    <main class="stack" ref=${main} tabindex="-1">${refused ? html`<${SignIn} note=${note} />` : html`<${Loaded} state=${account}>${signedIn}<//>`}</main>
    <footer>Latencies are estimates: nothing here was timed on a board. All that this page does is in the <a href="openapi.json">HTTP API</a>.</footer>`;
}

// A file dropped beside its target would replace the page, and all that was filled in.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());
render(html`<${App} />`, document.getElementById("app"));

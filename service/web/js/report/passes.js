// The pass explorer: every dump, and for each text of the graph, what its pass changed.
import { useParameter } from "../address.js";
import { getJson, getText } from "../api.js";
import * as format from "../format.js";
import { Loaded, useLoad } from "../load.js";
import { html, Search, Toggle, useSome } from "../ui.js";
import { changes, marked } from "./diff.js";

/** Gives each `.ir` dump the one before it. */
function chained(dumps) {
  let last;
  return dumps.map((dump) => {
    if (!dump.name.endsWith(".ir")) return dump;
    const linked = { ...dump, before: last, unchanged: last?.sha256 === dump.sha256 };
    last = dump;
    return linked;
  });
}

function Change({ before, after }) {
  const line = (text, other) => marked(...[text, other ?? text].map(format.withOwnNames)).map(([word, isNew]) => (isNew ? html`<mark>${word}</mark>` : word));
  return html`<span class="change">${before && html`<del>- ${line(before, after)}</del>`}${after && html`<ins>+ ${line(after, before)}</ins>`}</span>`;
}

function summary(found) {
  const count = (test) => format.whole(found.filter(test).length);
  return `${count(({ before, after }) => before && after)} changed, ${count(({ before }) => !before)} added, ${count(({ after }) => !after)} removed`;
}

/** `items` are lines, or changes. */
function Listing({ items, asDiff, query }) {
  const found = items.filter((item) => format.mentions(asDiff ? `${item.before ?? ""} ${item.after ?? ""}` : item, query));
  const [shown, more] = useSome(found, asDiff ? 200 : 500);
  if (asDiff && items.length === 0) return html`<p class="quiet">This pass changed no tensor.</p>`;
  return html`<p class="quiet" role="status">${asDiff ? summary(items) : format.counted(items.length, "line")}${query && `; ${format.whole(found.length)} match`}</p>
    <pre class="listing" tabindex="0">${shown.map((item) => (asDiff ? html`<${Change} ...${item} />` : html`<span>${item || " "}</span>`))}</pre>
    ${more}`;
}

function DumpView({ dump }) {
  const [whole, setWhole] = useParameter("whole");
  const [query, setFind] = useParameter("find");
  const asDiff = Boolean(dump.before) && !whole;
  const load = async () => (asDiff ? changes(...(await Promise.all([dump.before.url, dump.url].map(getText)))) : (await getText(dump.url)).trimEnd().split("\n"));
  return html`<section class="card">
    <header><h2>${dump.name}</h2>${asDiff && html`<span class="quiet">changes since ${dump.before.name}</span>`}</header>
    <div class="toolbar">
      <${Search} label="Find in this dump" value=${query} onChange=${setFind} />
      ${dump.before && html`<${Toggle} checked=${Boolean(whole)} onChange=${(on) => setWhole(on && "1")}>Show the whole text<//>`}
    </div>
    <${Loaded} state=${useLoad(load, [dump.url, asDiff])}>${(items) => html`<${Listing} items=${items} asDiff=${asDiff} query=${query} />`}<//>
  </section>`;
}

function Explorer({ dumps }) {
  const [query, setFilter] = useParameter("passes");
  const [showsIdle, setShowsIdle] = useParameter("idle");
  const [name, choose] = useParameter("pass");
  const chosen = dumps.find((dump) => dump.name === name) ?? dumps.find((dump) => dump.before && !dump.unchanged) ?? dumps[0];
  const listed = dumps.filter((dump) => format.mentions(dump.name, query) && (showsIdle || !dump.unchanged));
  return html`<div class="with-list">
    <section class="card">
      <${Search} label="Filter passes" value=${query} onChange=${setFilter} />
      <${Toggle} checked=${!showsIdle} onChange=${(on) => setShowsIdle(!on && "1")}>Hide passes that changed nothing<//>
      <ul class="passes" aria-label="Passes">
        ${listed.map(
          (dump) => html`<li key=${dump.name}>
            <button type="button" aria-current=${dump.name === chosen.name} onClick=${() => choose(dump.name)}>
              <code>${dump.name}</code><small>${dump.unchanged ? "no change" : format.bytes(dump.size)}</small>
            </button>
          </li>`,
        )}
      </ul>
    </section>
    <${DumpView} dump=${chosen} />
  </div>`;
}

export function Passes({ job }) {
  const dumps = useLoad(async () => chained((await getJson(job.links.dumps)).items), [job.id]);
  const none = job.options.dump_ir ? "The job ended before its first pass." : "The job kept no dumps: dump_ir was off.";
  return html`<${Loaded} state=${dumps}>${(items) => (items.length ? html`<${Explorer} dumps=${items} />` : html`<p class="quiet">${none}</p>`)}<//>`;
}

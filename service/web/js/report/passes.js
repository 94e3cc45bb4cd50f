// The pass explorer: every dump, and for each text of the graph, what its pass changed.
import { getJson, getText } from "../api.js";
import * as format from "../format.js";
import { html, Loaded, Search, Toggle, useEffect, useLoad, useRef, useSome, useState } from "../ui.js";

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

function useLines(dump, asDiff) {
  const worker = useRef();
  useEffect(() => () => worker.current?.terminate(), [dump.name, asDiff]);
  return useLoad(async () => {
    if (!asDiff) return (await getText(dump.url)).trimEnd().split("\n");
    const differ = (worker.current = new Worker(new URL("diff-worker.js", import.meta.url)));
    const [before, after] = await Promise.all([getText(dump.before.url), getText(dump.url)]);
    return new Promise((resolve, reject) => {
      differ.onmessage = ({ data }) => resolve(data);
      differ.onerror = () => reject(new Error("The two texts could not be compared."));
      differ.postMessage({ before, after });
    });
  }, [dump.name, asDiff]);
}

function DiffLine({ line }) {
  const Tag = { "+": "ins", "-": "del" }[line[0]] ?? "span";
  return html`<${Tag} class=${line[0] === "@" ? "hunk" : null}>${line[0]} ${line.slice(1)}<//>`;
}

function Listing({ lines, asDiff, query }) {
  const found = query ? lines.filter((line) => format.mentions(line, query)) : lines;
  const [shown, more] = useSome(found, 500);
  const count = (sign) => format.whole(lines.filter((line) => line[0] === sign).length);
  if (asDiff && lines.length === 0) return html`<p class="quiet">This pass changed nothing.</p>`;
  return html`<p class="quiet" role="status">
      ${asDiff ? `${count("+")} lines added, ${count("-")} removed` : format.counted(lines.length, "line")}${query && `; ${format.whole(found.length)} match`}
    </p>
    <pre class="listing" tabindex="0">${shown.map((line) => (asDiff ? html`<${DiffLine} line=${line} />` : html`<span>${line || " "}</span>`))}</pre>
    ${more}`;
}

function DumpView({ dump }) {
  const [whole, setWhole] = useState(false);
  const [query, setQuery] = useState("");
  const asDiff = Boolean(dump.before) && !whole;
  return html`<section class="card">
    <header><h2>${dump.name}</h2>${asDiff && html`<span class="quiet">changes since ${dump.before.name}</span>`}</header>
    <div class="toolbar">
      <${Search} label="Find in this dump" value=${query} onChange=${setQuery} />
      ${dump.before && html`<${Toggle} checked=${whole} onChange=${setWhole}>Show the whole text<//>`}
    </div>
    <${Loaded} state=${useLines(dump, asDiff)}>${(lines) => html`<${Listing} lines=${lines} asDiff=${asDiff} query=${query} />`}<//>
  </section>`;
}

function Explorer({ dumps }) {
  const [query, setQuery] = useState("");
  const [hideIdle, setHideIdle] = useState(true);
  const [chosen, setChosen] = useState(dumps.find((dump) => dump.before && !dump.unchanged) ?? dumps[0]);
  const listed = dumps.filter((dump) => format.mentions(dump.name, query) && !(hideIdle && dump.unchanged));
  return html`<div class="with-list">
    <section class="card">
      <${Search} label="Filter passes" value=${query} onChange=${setQuery} />
      <${Toggle} checked=${hideIdle} onChange=${setHideIdle}>Hide passes that changed nothing<//>
      <ul class="passes" aria-label="Passes">
        ${listed.map(
          (dump) => html`<li key=${dump.name}>
            <button type="button" aria-current=${dump.name === chosen.name} onClick=${() => setChosen(dump)}>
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

// Every job, newest first. Two can be ticked and compared.
import { getJson, isUnfinished } from "../api.js";
import * as format from "../format.js";
import { Badge, html, Loaded, Table, useEffect, useState, useTitle } from "../ui.js";

const REFRESH_MS = 2000;

async function fetchPages(count) {
  const all = { items: [], next: "/v1/jobs?limit=25" };
  for (; count > 0 && all.next; count--) {
    const page = await getJson(all.next);
    all.items.push(...page.items);
    all.next = page.next;
  }
  return all;
}

function usePages(count) {
  const [state, setState] = useState({});
  useEffect(() => {
    let timer, wanted = true;
    const refresh = async () => {
      const next = await fetchPages(count).then((value) => ({ value }), (error) => ({ error }));
      if (!wanted) return;
      setState(next);
      if (next.error || next.value.items.some(isUnfinished)) timer = setTimeout(refresh, REFRESH_MS);
    };
    refresh();
    return () => ((wanted = false), clearTimeout(timer));
  }, [count]);
  return state;
}

// Enough to tell two jobs of one model apart.
const TELLING = ["target", "quant_type", "w_quant_type", "calibrate_method", "target_cosine", "input_type"];
const gist = (job) => job.error?.message ?? TELLING.filter((name) => job.options[name]).map((name) => `${name} ${job.options[name]}`).join(", ");

export function JobList() {
  useTitle("Jobs");
  const [pages, setPages] = useState(1);
  const [ticked, setTicked] = useState([]);
  const tick = (id) => setTicked(ticked.includes(id) ? ticked.filter((other) => other !== id) : [...ticked.slice(-1), id]);
  const columns = {
    Compare: (job) =>
      job.links.report && html`<input type="checkbox" aria-label="Compare ${job.model_name}" checked=${ticked.includes(job.id)} onChange=${() => tick(job.id)} />`,
    Model: (job) => html`<a href="#/jobs/${job.id}">${job.model_name}</a>`,
    Status: (job) => html`<${Badge} kind=${job.status}>${job.status}${job.status === "running" && ` ${Math.round(100 * job.progress)}%`}<//>`,
    Notes: (job) => html`<span class="quiet gist">${gist(job)}</span>`,
    Submitted: (job) => html`<span class="unbroken">${format.moment(job.created_at)}</span>`,
  };
  const list = ({ items, next }) =>
    items.length === 0
      ? html`<p>No jobs yet. <a href="#/">Compile a model.</a></p>`
      : html`<${Table} label="Jobs" columns=${columns} items=${items} rows=${Infinity} />
          ${next && html`<button type="button" class="more" onClick=${() => setPages(pages + 1)}>Show older jobs</button>`}`;
  return html`<div class="stack">
    <div class="heading">
      <h1>Jobs</h1>
      <button type="button" disabled=${ticked.length < 2} onClick=${() => (location.hash = `#/compare/${ticked.join("/")}`)}>Compare two jobs</button>
    </div>
    <section class="card"><${Loaded} state=${usePages(pages)}>${list}<//></section>
  </div>`;
}

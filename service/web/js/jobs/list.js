// Jobs, newest first, with a search and filters. Two can be ticked and compared.
import { setQuery, useAddress, useParameter, withQuery } from "../address.js";
import { getJson, isUnfinished } from "../api.js";
import * as format from "../format.js";
import { Loaded, useLoad } from "../load.js";
import { LEVELS } from "../report/figures.js";
import { Badge, html, Search, Select, Table, useTitle } from "../ui.js";
import { differences } from "./differences.js";

const PAGE = 25;
const MOST_AT_ONCE = 200;
const REFRESH_MS = { busy: 2000, idle: 15_000 };

const TELLING = ["target", "quant_type", "w_quant_type", "calibrate_method", "target_cosine", "context_length", "shape_bucket_range_info"];
const STATES = { "": "Any state", succeeded: "Compiled", running: "Running", queued: "Waiting", failed: "Failed", cancelled: "Cancelled" };
const VERDICTS = { "": "Any verdict", ...Object.fromEntries(Object.entries(LEVELS).map(([level, { word }]) => [level, word])) };

/** The start of a day where the user is, `later` days on. */
function midnight(day, later) {
  const time = new Date(`${day}T00:00`);
  time.setDate(time.getDate() + later);
  return time.toJSON();
}

async function fetchJobs({ q, status, verdict, owner, from, to }, count) {
  const filters = { q: q?.slice(0, 200), status, verdict, owner, created_after: from && midnight(from, 0), created_before: to && midnight(to, 1) };
  const all = { items: [], cursor: null };
  do {
    const page = await getJson(withQuery("/v1/jobs", { ...filters, limit: Math.min(count - all.items.length, MOST_AT_ONCE), cursor: all.cursor }));
    all.items.push(...page.items);
    all.cursor = page.next_cursor;
  } while (all.cursor && all.items.length < count);
  return all;
}

/** What tells a job from its original, or else from the one before it of the same name. */
function gist(job, jobs, schema) {
  if (job.error) return format.withOwnNames(job.error.message);
  const before = jobs.find(({ id }) => id === job.original) ?? jobs.slice(jobs.indexOf(job) + 1).find((other) => other.model_name === job.model_name);
  if (!before) {
    const set = differences([{ ...job, options: {} }, job], schema).filter(({ name }) => TELLING.includes(name));
    return [job.calibration_files > 0 && format.counted(job.calibration_files, "file"), ...set.map(({ name, values }) => `${name} ${values[1]}`)].filter(Boolean).join(", ");
  }
  // An option that is no longer given may still be set by a preset, so its default is not claimed.
  const { set = [], unset = [] } = Object.groupBy(differences([before, job], schema), ({ name, isFile }) => (isFile || name in job.options ? "set" : "unset"));
  const changes = set.map(({ name, values }) => `${name} ${values[1].replace(/ \(default\)$/, "")}`);
  if (unset.length) changes.push(`no longer given: ${unset.map(({ name }) => name).join(", ")}`);
  return changes.length ? `Changed: ${changes.join("; ")}` : "As the one before";
}

const Gist = ({ text }) => html`<span class="quiet gist" title=${text}>${text}</span>`;

function Result({ job: { status, verdict, progress } }) {
  if (verdict) return html`<${Badge} kind=${LEVELS[verdict].tone}>${verdict}<//>`;
  return html`<${Badge} kind=${status === "succeeded" ? "done" : status}>${STATES[status].toLowerCase()}${status === "running" && ` ${Math.round(100 * progress)}%`}<//>`;
}

function Filters({ query, showsOwners }) {
  const bound = (name) => ({ value: query[name] ?? "", onChange: (value) => setQuery({ [name]: value, rows: "" }) });
  const day = (name) => html`<label class="toggle">${name} <input type="date" value=${query[name] ?? ""} onChange=${(event) => bound(name).onChange(event.target.value)} /></label>`;
  return html`<div class="toolbar filters" role="search">
    <${Search} label="Model name or job id" ...${bound("q")} />
    ${showsOwners && html`<${Search} label="Owner's whole name" ...${bound("owner")} />`}
    <${Select} label="State" choices=${STATES} ...${bound("status")} />
    <${Select} label="Verdict" choices=${VERDICTS} ...${bound("verdict")} />
    ${day("from")} ${day("to")}
  </div>`;
}

export function JobList({ account }) {
  useTitle("Jobs");
  const { rows, ticked: _, ...filters } = useAddress().query;
  const count = Number(rows) > PAGE ? Math.floor(rows) : PAGE;
  const [tickedText, setTicked] = useParameter("ticked");
  const ticked = tickedText.split(",").filter(Boolean);
  const tick = (id) => setTicked(String(ticked.includes(id) ? ticked.filter((other) => other !== id) : [...ticked.slice(-1), id]));
  const showsOwners = account.admin && account.token_required;

  const load = async (last) => ({ schema: last?.schema ?? (await getJson("/v1/capabilities")).options_schema, ...(await fetchJobs(filters, count)) });
  const state = useLoad(load, [JSON.stringify(filters), count], ({ items }) => REFRESH_MS[items.some(isUnfinished) ? "busy" : "idle"]);

  const list = ({ items, cursor, schema }) => {
    if (items.length === 0) {
      return Object.keys(filters).length ? html`<p>No job matches. <a href="#/jobs">Show all.</a></p>` : html`<p>No jobs yet. <a href="#/">Compile a model.</a></p>`;
    }
    const columns = {
      Compare: (job) => html`<input type="checkbox" aria-label="Compare ${job.model_name}" checked=${ticked.includes(job.id)} onChange=${() => tick(job.id)} />`,
      Model: (job) => html`<a href="#/jobs/${job.id}">${job.model_name}</a>`,
      Result: (job) => html`<${Result} job=${job} />`,
      Latency: (job) => job.latency_ms !== null && `${Object.keys(job.options.shape_bucket_range_info ?? {}).length ? "up to " : ""}${format.milliseconds(job.latency_ms)}`,
      Notes: (job) => html`<${Gist} text=${gist(job, items, schema)} />`,
      ...(showsOwners && { Owner: (job) => html`<a href=${withQuery("#/jobs", { ...filters, owner: job.owner })}>${job.owner}</a>` }),
      Submitted: (job) => html`<span class="unbroken quiet">${format.moment(job.created_at)}</span>`,
    };
    return html`<${Table} label="Jobs" columns=${columns} items=${items} rows=${Infinity} numeric=${["Latency"]} />
      ${cursor && html`<button type="button" class="more" onClick=${() => setQuery({ rows: count * 4 })}>Show older jobs</button>`}`;
  };
  return html`<div class="stack">
    <div class="heading">
      <h1>Jobs</h1>
      <button type="button" disabled=${ticked.length < 2} onClick=${() => (location.hash = `#/compare/${ticked.join("/")}`)}>Compare two jobs</button>
    </div>
    <section class="card jobs" aria-busy=${Boolean(state.earlier)}>
      <${Filters} query=${filters} showsOwners=${showsOwners} />
      <${Loaded} state=${state.earlier ? { value: state.earlier } : state}>${list}<//>
    </section>
  </div>`;
}

// One job: its progress, then its result or what went wrong.
import { download, getJson, isUnfinished, jobPath, request } from "../api.js";
import { discardIfSent } from "../compose/draft.js";
import { Fix } from "../compose/submit.js";
import { connection, outage } from "../connection.js";
import * as format from "../format.js";
import { Loaded, useLoad } from "../load.js";
import { Result } from "../report/result.js";
import { useStore } from "../store.js";
import { Action, Badge, html, Notice, useTitle } from "../ui.js";
import { JobTabs } from "./tabs.js";

const BETWEEN_POLLS_MS = 100;

// What the compiler's stages do, for someone who has not met them.
const STAGES = {
  import: "reading the model",
  preprocess: "reading the samples",
  optimise: "simplifying the graph",
  buckets: "choosing sizes",
  "fake-quant": "placing layers on the KPU",
  calibrate: "running the samples",
  quantise: "rounding to integers",
  kpu: "making the KPU's code",
  stackvm: "making the CPU's code",
  measure: "checking against your model",
  verify: "checking on the vendor's simulator",
  evaluate: "scoring on the evaluation set",
};

function doing({ status, stage, queue_place: place }) {
  if (status === "running") return `Compiling: ${STAGES[stage] ?? stage ?? "starting"}`;
  return `Waiting for a worker${place > 1 ? `, behind ${format.counted(place - 1, "job")}` : ""}`;
}

function Progress({ job }) {
  const stale = outage(useStore(connection));
  return html`<section class="card ${stale && "stale"}">
    <header><h2 role="status">${stale ? "No news of this job" : doing(job)}</h2><span class="quiet">${stale && "Last seen at "}${Math.round(100 * job.progress)}%</span></header>
    <progress value=${job.progress} aria-label="Progress"></progress>
    <div class="toolbar">
      <${Action} run=${() => request(job.links.cancel, { method: "POST" })} disabled=${Boolean(stale)}>Cancel<//>
      <span class="quiet">You can close this page: the job goes on, and is listed under Jobs.</span>
    </div>
  </section>`;
}

function Failure({ job }) {
  const { kind, message, fix } = job.error;
  const title = { input: "This cannot be compiled as it is", limit: "This is over one of the server's limits" }[kind];
  return html`<${Notice} tone="bad" title=${title ?? "The server failed, through no fault of your files"}>
    ${format.withOwnNames(message)} ${Object.keys(fix).length > 0 && html`<${Fix} job=${job} fix=${fix}>Apply the fix and compile<//>`}
  <//>`;
}

function Succeeded({ job, tab }) {
  const report = useLoad(() => getJson(job.links.report), [job.id]);
  return html`<${Loaded} state=${report}>${(loaded) => html`<${Result} job=${job} report=${loaded} tab=${tab} />`}<//>`;
}

function Buttons({ job, account }) {
  const { kmodel, bundle } = job.links;
  const remove = async () => {
    if (!confirm("Delete this job and its files?")) return;
    await request(jobPath(job.id), { method: "DELETE" });
    location.replace("#/jobs");
  };
  return html`<div class="toolbar">
    ${kmodel &&
    html`<${Action} class=${job.verdict === "bad" ? null : "primary"} run=${() => download(job, kmodel, ".kmodel")}>Download kmodel<//>
      <${Action} run=${() => download(job, bundle, "-bundle.zip")} title="The kmodel, with scripts that run it and check it on a CanMV board">Board bundle<//>`}
    <a class="button" href="#/again/${job.id}" onClick=${() => discardIfSent(account.name, job.id)}>Compile again with changes</a>
    <${Action} run=${remove}>Delete<//>
  </div>`;
}

function Origin({ job, account }) {
  const took = job.finished_at && job.started_at && `took ${format.seconds((new Date(job.finished_at) - new Date(job.started_at)) / 1000)}`;
  const facts = [account.admin && account.token_required && `by ${job.owner}`, format.moment(job.created_at), job.cached ? "the result of an identical job" : took];
  return html`<p class="quiet">
    <${Badge} kind=${job.status === "succeeded" ? "done" : job.status}>${job.status === "succeeded" ? "compiled" : job.status}<//> ${facts.filter(Boolean).join(" · ")}
    ${job.original && html` · made from <a href="#/jobs/${job.original}">an earlier job</a> (<a href="#/compare/${job.original}/${job.id}">compare</a>)`}
  </p>`;
}

function Job({ job, tab, account }) {
  useTitle(`${isUnfinished(job) ? `${Math.round(100 * job.progress)}% ` : ""}${job.model_name}`);
  return html`<div class="stack">
    <div class="heading">
      <div><h1>${job.model_name}</h1><${Origin} job=${job} account=${account} /></div>
      ${!isUnfinished(job) && html`<${Buttons} job=${job} account=${account} />`}
    </div>
    ${isUnfinished(job) && html`<${Progress} job=${job} />`}
    ${job.status === "cancelled" && html`<${Notice}>This job was cancelled.<//>`}
    ${job.status === "failed" && html`<${Failure} job=${job} />`}
    ${job.status === "succeeded" ? html`<${Succeeded} job=${job} tab=${tab} />` : !isUnfinished(job) && html`<${JobTabs} job=${job} tab=${tab} />`}
  </div>`;
}

export function JobView({ id, tab, account }) {
  // Polled, not streamed: a stream that has gone silent looks like one with nothing to say.
  const job = useLoad((last) => getJson(jobPath(id) + (last ? "?wait=1" : "")), [id], (last) => isUnfinished(last) && BETWEEN_POLLS_MS);
  return html`<${Loaded} state=${job}>${(loaded) => html`<${Job} job=${loaded} tab=${tab} account=${account} />`}<//>`;
}

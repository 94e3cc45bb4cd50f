// One job: its progress, then its result or what went wrong.
import { download, follow, getJson, isUnfinished, jobPath, request } from "../api.js";
import { Fix } from "../compose/submit.js";
import * as format from "../format.js";
import { Action, Badge, html, Loaded, Notice, useEffect, useLoad, useState, useTitle } from "../ui.js";
import { JobTabs } from "./tabs.js";

function useJob(id) {
  const [state, setState] = useState({});
  useEffect(() => {
    const stop = new AbortController();
    const merge = (news) => setState(({ value }) => (value || news.links ? { value: { ...value, ...news } } : {}));
    follow(id, stop.signal, merge).catch((error) => setState({ error }));
    return () => stop.abort();
  }, [id]);
  return state;
}

function Progress({ job }) {
  const doing = job.status === "queued" ? "Waiting for a worker" : `Compiling: ${job.stage ?? "starting"}`;
  return html`<section class="card">
    <header><h2 role="status">${job.offline ? "The server is away. Reconnecting…" : doing}</h2><span class="quiet">${Math.round(100 * job.progress)}%</span></header>
    <progress value=${job.progress} aria-label="Progress"></progress>
    <div class="toolbar">
      <${Action} run=${() => request(job.links.cancel, { method: "POST" })}>Cancel<//>
      <span class="quiet">You can close this page: the job goes on, and is listed under Jobs.</span>
    </div>
  </section>`;
}

function Failure({ job }) {
  const { kind, message, fix } = job.error;
  const title = { input: "This cannot be compiled as it is", limit: "This is over one of the server's limits" }[kind];
  return html`<${Notice} tone="bad" title=${title ?? "The server failed, through no fault of your files"}>
    ${message} ${Object.keys(fix).length > 0 && html`<${Fix} job=${job} fix=${fix}>Apply the fix and compile<//>`}
  <//>`;
}

function Succeeded({ job, tab }) {
  // The charts and the graph layout are loaded only once there is something to draw.
  const ready = useLoad(() => Promise.all([import("../report/result.js"), getJson(job.links.report)]), [job.id]);
  return html`<${Loaded} state=${ready}>${([{ Result }, report]) => html`<${Result} job=${job} report=${report} tab=${tab} />`}<//>`;
}

function Buttons({ job }) {
  const { kmodel, bundle } = job.links;
  const remove = async () => {
    if (!confirm("Delete this job and its files?")) return;
    await request(jobPath(job.id), { method: "DELETE" });
    location.hash = "#/jobs";
  };
  return html`<div class="toolbar">
    ${kmodel &&
    html`<${Action} class="primary" run=${() => download(kmodel)}>Download kmodel<//>
      <${Action} run=${() => download(bundle)} title="The kmodel, with a sample and a script that checks it on a CanMV board">Board bundle<//>`}
    <a class="button" href="#/again/${job.id}">Compile again with changes</a>
    <${Action} run=${remove}>Delete<//>
  </div>`;
}

function Job({ job, tab }) {
  useTitle(`${isUnfinished(job) ? `${Math.round(100 * job.progress)}% ` : ""}${job.model_name}`);
  const took = job.cached ? "the result of an identical job" : job.finished_at && job.started_at && `took ${format.seconds((new Date(job.finished_at) - new Date(job.started_at)) / 1000)}`;
  return html`<div class="stack">
    <div class="heading">
      <div>
        <h1>${job.model_name}</h1>
        <p class="quiet"><${Badge} kind=${job.status} /> ${[format.moment(job.created_at), took].filter(Boolean).join(" · ")}</p>
      </div>
      ${!isUnfinished(job) && html`<${Buttons} job=${job} />`}
    </div>
    ${isUnfinished(job) && html`<${Progress} job=${job} />`}
    ${job.status === "succeeded" && html`<${Succeeded} job=${job} tab=${tab} />`}
    ${job.status === "cancelled" && html`<${Notice}>This job was cancelled.<//>`}
    ${job.status === "failed" && html`<${Failure} job=${job} /><${JobTabs} job=${job} tab=${tab} />`}
  </div>`;
}

export function JobView({ id, tab }) {
  return html`<${Loaded} state=${useJob(id)}>${(job) => html`<${Job} job=${job} tab=${tab} />`}<//>`;
}

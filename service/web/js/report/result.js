// A job that succeeded: the verdict, then its report from several sides.
import { visit } from "../address.js";
import { download, getJson } from "../api.js";
import * as format from "../format.js";
import { JobTabs } from "../jobs/tabs.js";
import { useLoad } from "../load.js";
import { Action, html, Table } from "../ui.js";
import { Answers, hasAnswers } from "./answers.js";
import { GraphView } from "./graph.js";
import { Layers } from "./layers.js";
import { Overview } from "./overview.js";
import { Verdict } from "./verdict.js";

function Compilation({ job, report }) {
  const { links } = job;
  const hasDumps = useLoad(() => getJson(links.dumps), [job.id]).value?.items.length > 0;
  const stages = {
    Stage: (stage) => html`${stage.name} <span class="quiet">${stage.stop_reason}</span>`,
    Nodes: (stage) => stage.nodes,
    Time: (stage) => format.seconds(stage.seconds),
  };
  const rules = { Rewrite: ([name]) => html`<code>${name}</code>`, Fired: ([, count]) => count };
  const fired = Object.entries(report.rules);
  const files = { "report.json": links.report, "QuantScheme.json": links.quant_scheme, "dumps.zip": hasDumps && links.dumps_zip };
  return html`<div class="toolbar">
      ${Object.entries(files).map(([name, path]) => path && html`<${Action} run=${() => download(job, path, `-${name}`)}>Download ${name}<//>`)}
    </div>
    <div class="pair">
      <section class="card"><${Table} label="Stages" columns=${stages} items=${report.stages} numeric=${["Nodes", "Time"]} /></section>
      ${fired.length > 0 && html`<section class="card"><${Table} label="Rewrites" columns=${rules} items=${fired} numeric=${["Fired"]} /></section>`}
    </div>`;
}

export function Result({ job, report, tab }) {
  const onPick = (layer) => visit(`/jobs/${job.id}/graph`, { layer });
  const views = {
    ...(hasAnswers(report) && { answers: ["What it sees", html`<${Answers} job=${job} report=${report} />`] }),
    overview: ["Overview", html`<${Overview} report=${report} onPick=${onPick} />`],
    layers: ["Layers", html`<${Layers} report=${report} onPick=${onPick} />`],
    graph: ["Graph", html`<${GraphView} job=${job} report=${report} />`],
    details: ["Details", html`<${Compilation} job=${job} report=${report} />`],
  };
  return html`<${Verdict} job=${job} report=${report} /><${JobTabs} job=${job} tab=${tab} views=${views} />`;
}

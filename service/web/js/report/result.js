// A job that succeeded: the verdict, then its report from several sides.
import { download } from "../api.js";
import { Fix } from "../compose/submit.js";
import * as format from "../format.js";
import { JobTabs } from "../jobs/tabs.js";
import { Action, html, Notice, Table, useSome, useState } from "../ui.js";
import { GraphView } from "./graph.js";
import { Layers } from "./layers.js";
import { Overview } from "./overview.js";
import { Verdict, verdictOf } from "./verdict.js";

function Warnings({ warnings }) {
  const [shown, more] = useSome(warnings, 4);
  return html`<${Notice} tone="warn" title=${format.counted(warnings.length, "warning")}>
    <ul>${shown.map((warning) => html`<li>${warning}</li>`)}</ul>
    ${more}
  <//>`;
}

function Compilation({ job: { links }, report }) {
  const stages = {
    Stage: (stage) => html`${stage.name} <span class="quiet">${stage.stop_reason}</span>`,
    Nodes: (stage) => stage.nodes,
    Time: (stage) => format.seconds(stage.seconds),
  };
  const rules = { Rewrite: ([name]) => html`<code>${name}</code>`, Fired: ([, count]) => count };
  const files = { "report.json": links.report, "QuantScheme.json": links.quant_scheme, "dumps.zip": links.dumps_zip };
  return html`<div class="toolbar">
      ${Object.entries(files).map(([name, path]) => path && html`<${Action} run=${() => download(path, name)}>Download ${name}<//>`)}
    </div>
    <div class="pair">
      <section class="card"><${Table} label="Stages" columns=${stages} items=${report.stages} numeric=${["Nodes", "Time"]} /></section>
      <section class="card"><${Table} label="Rewrites" columns=${rules} items=${Object.entries(report.rules)} numeric=${["Fired"]} /></section>
    </div>`;
}

export function Result({ job, report, tab }) {
  const [picked, setPicked] = useState(null);
  const onPick = (name) => {
    setPicked(name);
    location.hash = `#/jobs/${job.id}/graph`;
  };
  const views = {
    overview: ["Overview", html`<${Overview} report=${report} onPick=${onPick} />`],
    layers: ["Layers", html`<${Layers} report=${report} onPick=${onPick} />`],
    graph: ["Graph", html`<${GraphView} report=${report} picked=${picked} onPick=${onPick} />`],
    details: ["Details", html`<${Compilation} job=${job} report=${report} />`],
  };
  const { quantisation } = report;
  const { level, reason } = verdictOf(report);
  const warnings = report.warnings.filter((warning) => warning !== reason);
  const improvable = ["doubtful", "bad"].includes(level) && quantisation?.source === "calibration" && !quantisation.mixed_precision;
  return html`<${Verdict} report=${report} />
    ${warnings.length > 0 && html`<${Warnings} warnings=${warnings} />`}
    ${improvable &&
    html`<${Notice}>
      Raising the most sensitive layers to 16 bits wins accuracy back, and costs some speed.
      <${Fix} job=${job} fix=${{ target_cosine: 0.995 }}>Compile for more accuracy<//>
    <//>`}
    <${JobTabs} job=${job} tab=${tab} views=${views} />`;
}

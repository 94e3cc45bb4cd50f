// The first thing said about a kmodel: how accurate, how fast, how big, and what to watch for.
import * as format from "../format.js";
import { html } from "../ui.js";

const GRADES = [
  [0.99, "good", "Close to the float model"],
  [0.95, "warn", "Some accuracy was lost"],
  [-Infinity, "bad", "Far from the float model"],
];

export const worstCosine = (report) => (report.accuracy.length ? Math.min(...report.accuracy.map((x) => x.cosine)) : null);
export const kpuLayers = (report) => report.layers.filter((layer) => layer.placement === "kpu").length;

export function grade(report) {
  const worst = worstCosine(report);
  if (worst === null) return { note: report.quantisation ? "Not measured: there were no samples" : "Float: nothing was quantised" };
  const [, tone, note] = GRADES.find(([least]) => worst >= least);
  return { tone, note };
}

function Tile({ label, value, note, tone }) {
  return html`<div class="tile ${tone}">
    <span class="label">${label}</span>
    <strong>${value}</strong>
    <span class="note">${note}</span>
  </div>`;
}

export function Verdict({ report }) {
  const { estimate, layers } = report;
  const onKpu = kpuLayers(report);
  return html`<section class="tiles" aria-label="Verdict">
    <${Tile} label="Accuracy (cosine)" value=${format.cosine(worstCosine(report)) ?? "–"} ...${grade(report)} />
    <${Tile} label="Estimated latency" value=${format.milliseconds(estimate.latency_ms)} note="From a timing model, not a board" />
    <${Tile} label="Size" value=${format.bytes(report.kmodel_bytes)} note="Needs about ${format.bytes(estimate.peak_memory_bytes)} to run" />
    <${Tile}
      label="Layers on the KPU"
      value="${format.whole(onKpu)} of ${format.whole(layers.length)}"
      note=${onKpu === layers.length ? "None is left to the CPU" : `The rest take ${format.milliseconds(estimate.cpu_ms)} on the CPU`}
    />
  </section>`;
}

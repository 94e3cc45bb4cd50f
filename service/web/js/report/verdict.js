// The first thing said about a kmodel: how accurate, how fast, how big, and what to watch for.
import * as format from "../format.js";
import { html, Notice } from "../ui.js";

const LEVELS = {
  good: { tone: "good", word: "Good" },
  doubtful: { tone: "warn", word: "Doubtful" },
  bad: { tone: "bad", word: "Bad" },
  unmeasured: { word: "Unmeasured" },
};
// A stored report may have no verdict. Its figures are from a sample that set the ranges, so they earn no colour.
const NO_VERDICT = {
  level: "unmeasured",
  reason: "An earlier kpuforge made this report, and did not run the kmodel against your model. Compile again for a verdict.",
};

export const verdictOf = (report) => report.verdict ?? NO_VERDICT;
export const worstCosine = (report) => (report.accuracy.length ? Math.min(...report.accuracy.map((x) => x.cosine)) : null);
export const worstError = (report) => (report.accuracy.length ? Math.max(...report.accuracy.map((x) => x.error)) : null);
export const kpuLayers = (report) => report.layers.filter((layer) => layer.placement === "kpu").length;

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
  const { level, reason } = verdictOf(report);
  const { tone, word } = LEVELS[level];
  const figures = report.accuracy.length ? `Error ${format.percent(worstError(report))}, cosine ${format.cosine(worstCosine(report))}` : "No figures";
  return html`<section class="tiles" aria-label="Verdict">
    <${Tile} label="Accuracy" value=${word} note=${figures} tone=${tone} />
    <${Tile} label="Estimated latency" value=${format.milliseconds(estimate.latency_ms)} note="From a timing model, not a board" />
    <${Tile} label="Size" value=${format.bytes(report.kmodel_bytes)} note="Needs about ${format.bytes(estimate.peak_memory_bytes)} to run" />
    <${Tile}
      label="Layers on the KPU"
      value="${format.whole(onKpu)} of ${format.whole(layers.length)}"
      note=${onKpu === layers.length ? "None is left to the CPU" : `The rest take ${format.milliseconds(estimate.cpu_ms)} on the CPU`}
    />
  </section>
  <${Notice} tone=${tone === "good" ? undefined : tone}>${reason}<//>`;
}

// Two finished jobs side by side: their figures, the options that differ, and the layers that moved.
import { getJson, jobPath } from "../api.js";
import * as format from "../format.js";
import { kpuLayers, verdictOf, worstCosine, worstError } from "../report/verdict.js";
import { html, Loaded, Table, useLoad, useTitle } from "../ui.js";

// Name, value, form, and which of two values is the better.
const FIGURES = [
  ["Verdict", (report) => verdictOf(report).level, String, () => null],
  ["Accuracy (cosine)", worstCosine, format.cosine, Math.max],
  ["Error, worst output", worstError, format.percent, Math.min],
  ["Estimated latency", (report) => report.estimate.latency_ms, format.milliseconds, Math.min],
  ["Size", (report) => report.kmodel_bytes, format.bytes, Math.min],
  ["Peak memory", (report) => report.estimate.peak_memory_bytes, format.bytes, Math.min],
  ["DDR traffic", (report) => report.estimate.ddr_bytes, format.bytes, Math.min],
  ["Layers on the CPU", (report) => report.layers.length - kpuLayers(report), format.whole, Math.min],
  ["Warnings", (report) => report.warnings.length, format.whole, Math.min],
];

function figureRows(sides) {
  return FIGURES.map(([name, read, show, best]) => {
    const values = sides.map(({ report }) => read(report));
    const decided = !values.includes(null) && show(values[0]) !== show(values[1]);
    const cell = (value) =>
      decided && value === best(...values) ? html`<span class="better">${show(value)}<span class="unseen"> (better)</span></span>` : (show(value) ?? "–");
    return [name, ...values.map(cell)];
  });
}

function optionRows(sides) {
  const settings = sides.map(({ job }) => ({ "calibration files": job.calibration_files, ...job.options }));
  const names = new Set(settings.flatMap(Object.keys));
  return [...names].map((name) => [name, ...settings.map((one) => JSON.stringify(one[name]) ?? "default")]).filter(([, a, b]) => a !== b);
}

function layerRows([first, second]) {
  const describe = (layer) => [layer.placement.toUpperCase(), layer.dtype, layer.weight_dtype && `weights ${layer.weight_dtype}`].filter(Boolean).join(", ");
  const others = new Map(second.report.layers.map((layer) => [layer.name, describe(layer)]));
  return first.report.layers.map((layer) => [html`<code>${layer.name}</code>`, describe(layer), others.get(layer.name)]).filter(([, a, b]) => b && a !== b);
}

function Sides({ sides }) {
  const link = (name) => {
    const { job } = sides[{ A: 0, B: 1 }[name]] ?? {};
    return job ? html`${name}: <a href="#/jobs/${job.id}">${format.tail(job.model_name, 28)}</a>` : name;
  };
  const section = (title, subject, rows, empty) => html`<section class="card comparison">
    <h2>${title}</h2>
    ${rows.length
      ? html`<${Table} label=${title} columns=${{ [subject]: (row) => row[0], A: (row) => row[1], B: (row) => row[2] }} items=${rows} heading=${link} />`
      : html`<p class="quiet">${empty}</p>`}
  </section>`;
  return [
    section("Results", "Figure", figureRows(sides)),
    section("Options that differ", "Option", optionRows(sides), "Both had the same options."),
    section("Layers that differ", "Layer", layerRows(sides), "No layer of the same name differs in place or type."),
  ];
}

export function Compare({ first, second }) {
  useTitle("Two jobs");
  const side = async (id) => ({ job: await getJson(jobPath(id)), report: await getJson(`${jobPath(id)}/report`) });
  const sides = useLoad(() => Promise.all([first, second].map(side)), [first, second]);
  return html`<div class="stack">
    <h1>Two jobs side by side</h1>
    <${Loaded} state=${sides}>${(loaded) => html`<${Sides} sides=${loaded} />`}<//>
  </div>`;
}

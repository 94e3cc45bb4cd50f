// Two jobs side by side: what they were given that differs, their figures, and the layers that moved.
import { getJson, jobPath } from "../api.js";
import { same } from "../compose/options.js";
import * as format from "../format.js";
import { Loaded, useLoad } from "../load.js";
import { estimatedAt, kpuLayers, latency, metricName, verdictOf, worstError } from "../report/figures.js";
import { Facts, html, Name, Notice, Table, useTitle } from "../ui.js";
import { differences } from "./differences.js";

// Name, value, form, and which of two values is the better.
const COSTS = [
  ["Size", (report) => report.kmodel_bytes, format.bytes, Math.min],
  ["Peak memory", (report) => report.estimate.peak_memory_bytes, format.bytes, Math.min],
  ["DDR traffic", (report) => report.estimate.ddr_bytes || null, format.bytes, Math.min],
  ["Layers on the CPU", (report) => report.layers.length - kpuLayers(report), format.whole, Math.min],
  ["Warnings", (report) => report.warnings.length, format.whole],
];

const both = (sides, read) => read(sides[0]) != null && same(...sides.map(read));

/** An error is a distance from one model, on the inputs that one set of files and options made. */
function errorsCompare(sides, changes, schema) {
  const shapesInputs = ({ name, isFile }) =>
    isFile ? name !== "quant scheme" : /^(photo_|audio_|samples_count)/.test(name) || (!["target", "preset"].includes(name) && !["quantisation", "output"].includes(schema.properties[name]?.group));
  return !changes.some(shapesInputs) && both(sides, ({ report }) => report.measurement?.measured_on);
}

/** A score against labels needs only the same labelled photos. Agreement is with one model, as an error is. */
function metricFigures(sides) {
  const names = new Set(sides.flatMap(({ report }) => report.evaluation?.metrics.map(({ name }) => name) ?? []));
  const sameSet = both(sides, ({ job }) => job.digests.evaluation);
  return [...names].map((name) => {
    const read = (report) => report.evaluation?.metrics.find((metric) => metric.name === name)?.kmodel ?? null;
    const ranks = sameSet && (name !== "agreement" || both(sides, ({ job }) => job.digests.model));
    return [metricName(name), read, format.share, ranks && Math.max];
  });
}

function figureRows(sides, ranksErrors) {
  const sameSizes = both(sides, ({ report }) => [report.inputs.map(({ shape }) => shape), estimatedAt(report)]);
  const figures = [
    ["Verdict", (report) => verdictOf(report).level, String],
    ...metricFigures(sides),
    ...(sides.some(({ report }) => report.language_model) ? [["Same next token", (report) => report.language_model?.agreement ?? null, format.share, ranksErrors && Math.max]] : []),
    ["Error, worst output", worstError, format.percent, ranksErrors && Math.min],
    ["Estimated latency", (report) => report.estimate.latency_ms, (_, report) => latency(report), sameSizes && Math.min],
    ...COSTS,
  ];
  return figures.map(([name, read, show, best]) => {
    const values = sides.map(({ report }) => read(report));
    const texts = values.map((value, side) => (value === null ? "–" : show(value, sides[side].report)));
    const winner = best && !values.includes(null) && texts[0] !== texts[1] ? values.indexOf(best(...values)) : -1;
    return [name, ...texts.map((text, side) => (side === winner ? html`<span class="better">${text}<span class="unseen"> (better)</span></span>` : text))];
  });
}

function layerRows([first, second]) {
  const describe = (layer) => [layer.placement.toUpperCase(), layer.dtype, layer.weight_dtype && `weights ${layer.weight_dtype}`].filter(Boolean).join(", ");
  const others = new Map(second.report.layers.map((layer) => [layer.name, describe(layer)]));
  return first.report.layers.map((layer) => [html`<code><${Name} name=${layer.name} /></code>`, describe(layer), others.get(layer.name)]).filter(([, a, b]) => b && a !== b);
}

const age = (job, other) => (job.created_at < other.created_at ? "Older" : "Newer");

function Sides({ sides, schema }) {
  const jobs = sides.map(({ job }) => job);
  const changes = differences(jobs, schema);
  const heading = (name) => {
    const [job, other] = { A: jobs, B: jobs.toReversed() }[name] ?? [];
    if (!job) return name;
    return html`<a href="#/jobs/${job.id}">${age(job, other)}</a>`;
  };
  const key = Object.fromEntries(jobs.map((job, side) => [age(job, jobs[1 - side]), `${job.model_name}, ${format.moment(job.created_at)}, job ${job.id.slice(0, 8)}`]));
  const section = (title, subject, rows, empty, note) => html`<section class="card comparison">
    <h2>${title}</h2>
    ${rows.length
      ? html`<${Table} label=${title} columns=${{ [subject]: (row) => row[0], A: (row) => row[1], B: (row) => row[2] }} items=${rows} heading=${heading} />`
      : html`<p class="quiet">${empty}</p>`}
    ${note && html`<p class="quiet">${note}</p>`}
  </section>`;
  const rows = changes.map(({ name, values }) => [html`<${Name} name=${name} />`, ...values]);
  const given = [html`<${Facts} of=${key} />`, section("What differs", "Given", rows, "Both had the same files and options.")];
  const lacking = sides.find(({ report }) => !report);
  if (lacking) return [given, html`<${Notice}>There are no figures to compare, since <a href="#/jobs/${lacking.job.id}">one job</a> has no kmodel.<//>`];
  const ranksErrors = errorsCompare(sides, changes, schema);
  const measured = ranksErrors
    ? `Both errors are from ${sides[0].report.measurement.measured_on}.`
    : "The errors are not ranked: they were not measured on the same samples against the same model.";
  return [
    given,
    section("Results", "Figure", figureRows(sides, ranksErrors), null, measured),
    section("Layers that differ", "Layer", layerRows(sides), "No layer of the same name differs in place or type."),
  ];
}

async function side(id) {
  const job = await getJson(jobPath(id));
  const report = job.links.report && (await getJson(job.links.report));
  // What a preset set counts as given, whoever chose it.
  const ofPreset = report?.preset && { ...report.preset.options, preset: report.preset.name };
  return { job: { ...job, options: { ...job.options, ...ofPreset } }, report };
}

export function Compare({ first, second }) {
  useTitle("Two jobs");
  const loaded = useLoad(() => Promise.all([getJson("/v1/capabilities"), side(first), side(second)]), [first, second]);
  return html`<div class="stack">
    <h1>Two jobs side by side</h1>
    <${Loaded} state=${loaded}>${([{ options_schema: schema }, ...sides]) => html`<${Sides} sides=${sides} schema=${schema} />`}<//>
  </div>`;
}

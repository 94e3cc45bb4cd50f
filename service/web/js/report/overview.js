// Where the error and the time come from, and what the kmodel takes and gives.
import * as format from "../format.js";
import { html, LayerLink, Signature, Table } from "../ui.js";
import { LayerChart } from "./chart.js";
import { latency, layerMs } from "./figures.js";

const ERROR_SERIES = [
  { label: "Accumulated", colour: "--trace", type: "line", value: (layer) => layer.error },
  { label: "The layer's own", colour: "--kpu", value: (layer) => layer.own_error },
];
const TIME_SERIES = ["kpu", "cpu"].map((place) => ({
  label: place.toUpperCase(),
  colour: `--${place}`,
  value: (layer) => (layer.placement === place ? layerMs(layer) : null),
}));

function Accuracy({ report }) {
  const { accuracy, measurement, quantisation, feedback } = report;
  const simulated = accuracy.some((output) => output.simulator_cosine != null);
  const mixed = quantisation?.mixed_precision;
  const rows = accuracy.flatMap((output) => [output, ...(output.parts ?? []).map((part) => ({ ...part, isPart: true }))]);
  const { reference, measured_on } = measurement ?? { reference: "the float model", ...quantisation };
  const outputs = {
    Output: (output) => (output.isPart ? html`<span class="quiet">– ${output.name}</span>` : html`<code>${format.ownName(output.name)}</code>`),
    Cosine: (output) => format.cosine(output.cosine),
    Error: (output) => format.percent(output.error),
    ...(simulated && { Simulator: (output) => format.cosine(output.simulator_cosine) }),
  };
  return html`<section class="card">
    <h2>Accuracy</h2>
    <${Table} label="Accuracy by output" columns=${outputs} items=${rows} numeric=${["Cosine", "Error", "Simulator"]} />
    ${measured_on && html`<p class="quiet">Against ${reference}, on ${measured_on}.</p>`}
    ${feedback && html`<p>Run on its own state for ${format.counted(feedback.steps, "step")}, it is off by ${format.percent(feedback.error)}.</p>`}
    ${mixed && html`<p>${mixed.note}</p>`}
  </section>`;
}

function Weakest({ layers, onPick }) {
  const columns = {
    Layer: (layer) => html`<${LayerLink} name=${layer.name} onPick=${onPick} />`,
    "Own error": (layer) => format.percent(layer.own_error),
    Remedy: (layer) => html`<span class="prose">${format.withOwnNames(layer.remedy)}</span>`,
  };
  return html`<section class="card wide">
    <h2>Layers that lose the most</h2>
    <${Table} label="Weakest layers" columns=${columns} items=${layers} numeric=${["Own error"]} />
  </section>`;
}

function Buckets({ buckets }) {
  const columns = {
    "Up to": (bucket) => format.sizes(bucket.sizes),
    Latency: (bucket) => format.milliseconds(bucket.estimate.latency_ms),
    Memory: (bucket) => format.bytes(bucket.estimate.peak_memory_bytes),
  };
  return html`<section class="card">
    <h2>Sizes compiled</h2>
    <${Table} label="Estimates by size" columns=${columns} items=${buckets} numeric=${["Latency", "Memory"]} />
  </section>`;
}

export function Overview({ report, onPick }) {
  const { layers, estimate, language_model: language } = report;
  const costs = {
    "Fed back": report.state?.length > 0 && format.listed(report.state.map(({ input, output }) => `${output} → ${input}`)),
    "Estimated latency": latency(report),
    ...(language && { Context: format.counted(language.context_length, "token"), Prompt: `${format.milliseconds(language.block_ms)} for up to ${language.block_tokens} tokens` }),
    // Only the KPU's model has these.
    ...(estimate.launches > 0 && {
      "Latency floor": `${format.milliseconds(estimate.bound_ms)}, from arithmetic and memory traffic alone`,
      "DDR traffic": format.bytes(estimate.ddr_bytes),
      "KPU launches": estimate.launches,
    }),
  };
  return html`<div class="pair">
    ${layers.some((layer) => layer.error != null) &&
    html`<${LayerChart} label="Error by layer" layers=${layers} series=${ERROR_SERIES} show=${format.percent} onPick=${onPick} />`}
    <${LayerChart} label="Estimated time by layer" layers=${layers} series=${TIME_SERIES} show=${format.milliseconds} onPick=${onPick} />
    <section class="card">
      <h2>The kmodel</h2>
      <${Signature} ...${report} more=${costs} />
    </section>
    ${report.accuracy.length > 0 && html`<${Accuracy} report=${report} />`}
    ${report.buckets.length > 1 && html`<${Buckets} buckets=${report.buckets} />`}
    ${report.quantisation?.weakest.length > 0 && html`<${Weakest} layers=${report.quantisation.weakest} onPick=${onPick} />`}
  </div>`;
}

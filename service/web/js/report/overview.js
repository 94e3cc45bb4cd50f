// Where the error and the time come from, and what the kmodel takes and gives.
import * as format from "../format.js";
import { Facts, html, LayerLink, Signature, Table } from "../ui.js";
import { LayerChart } from "./chart.js";
import { layerMs } from "./layers.js";

const ERROR_SERIES = [
  { label: "With earlier layers'", colour: "--trace", type: "line", value: (layer) => layer.error },
  { label: "Its own", colour: "--kpu", value: (layer) => layer.own_error },
];
const TIME_SERIES = ["kpu", "cpu"].map((place) => ({
  label: place.toUpperCase(),
  colour: `--${place}`,
  value: (layer) => (layer.placement === place ? layerMs(layer) : null),
}));

function Accuracy({ report: { accuracy, quantisation }, onPick }) {
  const simulated = accuracy.some((output) => output.simulator_cosine != null);
  const mixed = quantisation?.mixed_precision;
  const outputs = {
    Output: (output) => html`<code>${output.name}</code>`,
    Cosine: (output) => format.cosine(output.cosine),
    Error: (output) => format.percent(output.error),
    ...(simulated && { Simulator: (output) => format.cosine(output.simulator_cosine) }),
  };
  const weakest = {
    "Weakest layer": (layer) => html`<${LayerLink} name=${layer.name} onPick=${onPick} />`,
    "Own error": (layer) => format.percent(layer.own_error),
    Remedy: (layer) => layer.remedy,
  };
  return html`<section class="card">
    <h2>Accuracy</h2>
    <${Table} label="Accuracy by output" columns=${outputs} items=${accuracy} numeric=${["Cosine", "Error", "Simulator"]} />
    ${quantisation && html`<p class="quiet">Measured on: ${quantisation.measured_on}</p>`}
    ${mixed && html`<p>${mixed.note}</p>`}
    ${quantisation?.weakest.length > 0 &&
    html`<${Table} label="Weakest layers" columns=${weakest} items=${quantisation.weakest} numeric=${["Own error"]} />`}
  </section>`;
}

function Buckets({ buckets }) {
  const columns = {
    "Up to": (bucket) => Object.entries(bucket.sizes).map(([name, size]) => `${name} = ${size}`).join(", "),
    Latency: (bucket) => format.milliseconds(bucket.estimate.latency_ms),
    Memory: (bucket) => format.bytes(bucket.estimate.peak_memory_bytes),
  };
  return html`<section class="card">
    <h2>Sizes compiled</h2>
    <${Table} label="Estimates by size" columns=${columns} items=${buckets} numeric=${["Latency", "Memory"]} />
  </section>`;
}

export function Overview({ report, onPick }) {
  const { layers, estimate } = report;
  const costs = {
    "Least possible": format.milliseconds(estimate.bound_ms),
    "DDR traffic": format.bytes(estimate.ddr_bytes),
    "KPU launches": estimate.launches,
  };
  return html`<div class="pair">
    ${layers.some((layer) => layer.error != null) &&
    html`<${LayerChart} label="Error by layer" layers=${layers} series=${ERROR_SERIES} show=${format.percent} onPick=${onPick} />`}
    <${LayerChart} label="Estimated time by layer" layers=${layers} series=${TIME_SERIES} show=${format.milliseconds} onPick=${onPick} />
    <section class="card">
      <h2>The kmodel</h2>
      <${Signature} ...${report} />
      <${Facts} of=${costs} />
    </section>
    ${report.accuracy.length > 0 && html`<${Accuracy} report=${report} onPick=${onPick} />`}
    ${report.buckets.length > 1 && html`<${Buckets} buckets=${report.buckets} />`}
  </div>`;
}

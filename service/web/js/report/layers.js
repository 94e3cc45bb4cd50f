// Every layer in a table that filters and sorts.
import * as format from "../format.js";
import { Badge, html, LayerLink, Search, Table, Toggle, useMemo, useState } from "../ui.js";

const KPU_CYCLES_PER_MS = 800_000;
export const layerMs = (layer) => layer.cycles / KPU_CYCLES_PER_MS;

const FIGURES = {
  "Own error": [(layer) => layer.own_error, format.percent],
  Error: [(layer) => layer.error, format.percent],
  Time: [layerMs, format.milliseconds],
  "MAC use": [(layer) => layer.mac_utilisation, format.percent],
  DDR: [(layer) => layer.ddr_bytes, format.bytes],
};

export function Layers({ report, onPick }) {
  const [query, setQuery] = useState("");
  const [cpuOnly, setCpuOnly] = useState(false);
  const [order, setOrder] = useState(null);
  const layers = useMemo(() => {
    const found = report.layers.filter(
      (layer) => format.mentions(`${layer.name} ${layer.source} ${layer.op}`, query) && !(cpuOnly && layer.placement === "kpu"),
    );
    const key = (layer) => FIGURES[order][0](layer) ?? -1;
    return order ? found.sort((a, b) => key(b) - key(a)) : found;
  }, [report, query, cpuOnly, order]);

  const columns = {
    Layer: (layer) => html`<${LayerLink} name=${layer.name} onPick=${onPick} />`,
    Op: (layer) => layer.op,
    "Runs on": (layer) => html`<${Badge} kind=${layer.placement} /> <span class="quiet">${layer.reason}</span>`,
    Tensor: (layer) => html`<span class="unbroken">${layer.dtype} ${layer.shape.join("×")}</span>`,
    ...Object.fromEntries(Object.entries(FIGURES).map(([name, [value, show]]) => [name, (layer) => show(value(layer))])),
  };
  const heading = (name) =>
    name in FIGURES
      ? html`<button type="button" class="sort" aria-pressed=${order === name} onClick=${() => setOrder(order === name ? null : name)}>${name}</button>`
      : name;
  return html`<section class="card">
    <div class="toolbar">
      <${Search} label="Filter layers" value=${query} onChange=${setQuery} />
      <${Toggle} checked=${cpuOnly} onChange=${setCpuOnly}>Only those on the CPU<//>
      <span class="quiet" role="status">${format.counted(layers.length, "layer")}</span>
    </div>
    <${Table} label="Layers" columns=${columns} items=${layers} numeric=${Object.keys(FIGURES)} heading=${heading} />
  </section>`;
}

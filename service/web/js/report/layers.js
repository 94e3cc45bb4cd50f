// Every layer in a table that filters and sorts.
import { useParameter } from "../address.js";
import * as format from "../format.js";
import { Badge, html, LayerLink, Search, Table, Toggle, useMemo } from "../ui.js";
import { layerMs } from "./figures.js";
import { search } from "./origins.js";

const FIGURES = {
  "Own error": [(layer) => layer.own_error, format.percent],
  Error: [(layer) => layer.error, format.percent],
  Time: [layerMs, format.milliseconds],
  "MAC use": [(layer) => layer.mac_utilisation, format.percent],
  DDR: [(layer) => layer.ddr_bytes, format.bytes],
};

export function Layers({ report, onPick }) {
  const [query, setQuery] = useParameter("filter");
  const [cpuOnly, setCpuOnly] = useParameter("cpu");
  const [order, setOrder] = useParameter("sort");
  const layers = useMemo(() => {
    const named = new Set(search(report, query).map(({ layer }) => layer));
    const found = report.layers.filter((layer) => named.has(layer.name) && !(cpuOnly && layer.placement === "kpu"));
    const key = (layer) => FIGURES[order][0](layer) ?? -1;
    return Object.hasOwn(FIGURES, order) ? found.sort((a, b) => key(b) - key(a)) : found;
  }, [report, query, cpuOnly, order]);
  // A figure that no layer has, as DDR traffic on the CPU, gets no column.
  const figures = Object.entries(FIGURES).filter(([, [value]]) => report.layers.some(value));

  const columns = {
    Layer: (layer) => html`<${LayerLink} name=${layer.name} onPick=${onPick} />`,
    Op: (layer) => layer.op,
    "Runs on": (layer) => html`<${Badge} kind=${layer.placement} /> <span class="quiet">${layer.reason}</span>`,
    Tensor: (layer) => html`<span class="unbroken">${layer.dtype} ${layer.shape.join("×")}</span>`,
    ...Object.fromEntries(figures.map(([name, [value, show]]) => [name, (layer) => show(value(layer))])),
  };
  const heading = (name) =>
    name in FIGURES
      ? html`<button type="button" class="sort" aria-pressed=${order === name} onClick=${() => setOrder(order === name ? null : name)}>${name}</button>`
      : name;
  return html`<section class="card">
    <div class="toolbar">
      <${Search} label="Filter layers" value=${query} onChange=${setQuery} />
      <${Toggle} checked=${Boolean(cpuOnly)} onChange=${(on) => setCpuOnly(on && "1")}>Only those on the CPU<//>
      <span class="quiet" role="status">${format.counted(layers.length, "layer")}</span>
    </div>
    <${Table} label="Layers" columns=${columns} items=${layers} numeric=${Object.keys(FIGURES)} heading=${heading} />
  </section>`;
}

// The graph, coloured by where each layer runs. Layout time grows faster than the graph, so it is drawn a part at a time.
import { useParameter, visit } from "../address.js";
import * as format from "../format.js";
import { Badge, Facts, html, LayerLink, Search, Select, useEffect, useMemo, useRef, useSome } from "../ui.js";
import { arrange, Drawing } from "./drawing.js";
import { layerMs } from "./figures.js";
import { Findings, nodesIn, search } from "./origins.js";

const LAYERS_PER_PART = 150;
const ZOOMS = { 35: "35%", 50: "50%", 70: "70%", 100: "100%" };

function Details({ layer, report, onPick }) {
  const { layers } = report;
  const [nodes, more] = useSome(nodesIn(report).get(layer.name) ?? [], 6);
  const links = (found) => found.length > 0 && found.map(({ name }) => html`<div><${LayerLink} name=${name} onPick=${onPick} /></div>`);
  const facts = {
    "Runs on": html`<${Badge} kind=${layer.placement} /> ${layer.unit}`,
    Because: layer.reason,
    Op: layer.op,
    Source: nodes.length
      ? html`${nodes.map(({ op, name }) => html`<div>${op} <code>${format.ownName(name)}</code></div>`)}${more}`
      : format.ownName(layer.source) || null,
    Gives: `${layer.dtype} ${layer.shape.join(" × ")}`,
    Weights: layer.weight_dtype,
    "Own error": format.percent(layer.own_error),
    Error: format.percent(layer.error),
    Time: format.milliseconds(layerMs(layer)),
    Reads: links(layers.filter((other) => layer.inputs.includes(other.name))),
    "Read by": links(layers.filter((other) => other.inputs.includes(layer.name))),
  };
  return html`<section class="card" aria-label="Chosen layer">
    <h2><code>${format.ownName(layer.name)}</code></h2>
    <${Facts} of=${facts} />
    ${format.ownName(layer.name) !== layer.name && html`<details><summary>Its whole name</summary><code>${layer.name}</code></details>`}
  </section>`;
}

function Reason({ reason, layers, onPick }) {
  const [shown, more] = useSome(layers, 5);
  return html`<li>
    ${reason} ${shown.map(({ name }) => html`<div><${LayerLink} name=${name} onPick=${onPick} /></div>`)} ${more}
  </li>`;
}

function Reasons({ layers, onPick }) {
  const groups = [...Map.groupBy(layers.filter((layer) => layer.placement === "cpu"), (layer) => layer.reason)];
  const [shown, more] = useSome(groups, 10);
  return html`<section class="card">
    <h2>Why on the CPU</h2>
    ${groups.length === 0 && html`<p class="quiet">Every layer runs on the KPU.</p>`}
    <ul class="reasons">${shown.map(([reason, found]) => html`<${Reason} reason=${reason} layers=${found} onPick=${onPick} />`)}</ul>
    ${more}
  </section>`;
}

export function GraphView({ job, report }) {
  const { layers } = report;
  const [picked] = useParameter("layer");
  const [query, setQuery] = useParameter("node");
  const [percent, setPercent] = useParameter("zoom");
  const zoom = Object.hasOwn(ZOOMS, percent) ? percent / 100 : 1;
  const onPick = (layer) => visit(`/jobs/${job.id}/graph`, { layer });
  const found = useMemo(() => query.trim() && search(report, query), [report, query]);

  const position = layers.findIndex((layer) => layer.name === picked);
  const start = Math.floor(Math.max(position, 0) / LAYERS_PER_PART) * LAYERS_PER_PART;
  const drawing = useMemo(() => arrange(report, start, start + LAYERS_PER_PART), [report, start]);
  const frame = useRef();
  useEffect(() => {
    const box = drawing.boxes.find(({ layer }) => layer.name === picked) ?? drawing.boxes[0];
    const view = frame.current;
    if (!box) return;
    if (picked) view.scrollIntoView({ block: "nearest" });
    // A layer that was clicked is in sight already, and should not jump away from the pointer.
    const [left, top] = [box.x * zoom - view.scrollLeft, box.y * zoom - view.scrollTop];
    const inSight = left > 0 && left < view.clientWidth && top > 0 && top < view.clientHeight;
    if (!(inSight && view.contains(document.activeElement))) view.scrollBy(left - view.clientWidth / 2, top - view.clientHeight / 2);
  }, [drawing, picked, zoom]);

  const parts = {};
  for (let first = 0; first < layers.length; first += LAYERS_PER_PART) {
    const part = layers.slice(first, first + LAYERS_PER_PART);
    parts[first] = `Layers ${first + 1}–${first + part.length} (${part.filter((layer) => layer.placement === "cpu").length} on the CPU)`;
  }
  const pickFirst = (event) => (event.preventDefault(), found[0]?.layer && onPick(found[0].layer));
  return html`<div class="with-aside">
    <section class="card">
      <form class="toolbar" role="search" onSubmit=${pickFirst}>
        <${Search} label="Find a layer or source node" value=${query} onChange=${setQuery} />
        ${layers.length > LAYERS_PER_PART && html`<${Select} label="Part of the graph" choices=${parts} value=${start} onChange=${(first) => onPick(layers[first].name)} />`}
        <${Select} label="Zoom" choices=${ZOOMS} value=${Math.round(100 * zoom)} onChange=${setPercent} />
      </form>
      ${found && html`<${Findings} found=${found} onPick=${onPick} />`}
      <div class="graph" ref=${frame}><${Drawing} drawing=${drawing} zoom=${zoom} picked=${picked} onPick=${onPick} /></div>
    </section>
    <aside>
      ${position >= 0 ? html`<${Details} layer=${layers[position]} report=${report} onPick=${onPick} />` : html`<p class="quiet">Choose a layer to see its details.</p>`}
      <${Reasons} layers=${layers} onPick=${onPick} />
    </aside>
  </div>`;
}

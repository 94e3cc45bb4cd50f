// The graph, coloured by where each layer runs. Layout time grows faster than the graph, so it is drawn a part at a time.
import { Graph, layout } from "../../vendor/dagre.js";
import * as format from "../format.js";
import { Badge, Facts, html, LayerLink, useEffect, useMemo, useRef, useSome, useState } from "../ui.js";
import { layerMs } from "./layers.js";

const LAYERS_PER_PART = 150;
const BOX = { width: 168, height: 42 };
const ZOOMS = [0.35, 0.5, 0.7, 1];

function arrange(layers, inputs) {
  const read = new Set(layers.flatMap((layer) => layer.inputs));
  const ports = inputs.filter((port) => read.has(port.name)).map((port) => ({ ...port, op: "input", placement: "port", inputs: [] }));
  const nodes = [...ports, ...layers];
  // Numbered, because dagre keeps its nodes in plain objects, where a layer named "constructor" would be at risk.
  const numbers = new Map(nodes.map((node, index) => [node.name, `n${index}`]));
  const graph = new Graph().setGraph({ nodesep: 18, ranksep: 24, edgesep: 10, marginx: 16, marginy: 16 });
  for (const node of nodes) graph.setNode(numbers.get(node.name), { ...BOX, layer: node });
  for (const node of nodes) {
    for (const name of node.inputs) if (numbers.has(name)) graph.setEdge(numbers.get(name), numbers.get(node.name), {});
  }
  layout(graph);
  return {
    ...graph.graph(),
    boxes: graph.nodes().map((id) => graph.node(id)),
    wires: graph.edges().map((edge) => `M${graph.edge(edge).points.map(({ x, y }) => `${x} ${y}`).join("L")}`).join(""),
  };
}

function Box({ x, y, layer, picked, onPick }) {
  const pick = () => onPick(layer.name);
  const control = layer.placement !== "port" && {
    role: "button",
    tabindex: 0,
    "aria-pressed": picked,
    "aria-label": `${layer.op} ${layer.placement.toUpperCase()} ${layer.name}`,
    onClick: pick,
    onKeyDown: (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), pick()),
  };
  return html`<g class="node ${layer.placement}" transform="translate(${x - BOX.width / 2} ${y - BOX.height / 2})" ...${control}>
    <title>${layer.name}${layer.reason && `\n${layer.reason}`}</title>
    <rect ...${BOX} rx="7" />
    <text x="10" y="17" class="op">${format.tail(layer.op, 16)}</text>
    ${control && html`<text x=${BOX.width - 9} y="17" class="place">${layer.placement.toUpperCase()}</text>`}
    <text x="10" y="33">${format.tail(layer.name, 23)}</text>
  </g>`;
}

function Details({ layer, layers, onPick }) {
  const links = (found) => found.length > 0 && found.map(({ name }) => html`<div><${LayerLink} name=${name} onPick=${onPick} /></div>`);
  const facts = {
    "Runs on": html`<${Badge} kind=${layer.placement} /> ${layer.unit}`,
    Because: layer.reason,
    Op: layer.op,
    Source: layer.source || null,
    Gives: `${layer.dtype} ${layer.shape.join(" × ")}`,
    Weights: layer.weight_dtype,
    "Own error": format.percent(layer.own_error),
    Error: format.percent(layer.error),
    Time: format.milliseconds(layerMs(layer)),
    Reads: links(layers.filter((other) => layer.inputs.includes(other.name))),
    "Read by": links(layers.filter((other) => other.inputs.includes(layer.name))),
  };
  return html`<section class="card" aria-label="Chosen layer"><h2><code>${layer.name}</code></h2><${Facts} of=${facts} /></section>`;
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

export function GraphView({ report, picked, onPick }) {
  const { layers } = report;
  const position = layers.findIndex((layer) => layer.name === picked);
  const part = Math.floor(Math.max(position, 0) / LAYERS_PER_PART);
  const slice = (index) => layers.slice(index * LAYERS_PER_PART, (index + 1) * LAYERS_PER_PART);
  const drawing = useMemo(() => arrange(slice(part), report.inputs), [report, part]);
  const [zoom, setZoom] = useState(1);
  const frame = useRef();
  useEffect(() => {
    const box = drawing.boxes.find(({ layer }) => layer.name === picked) ?? drawing.boxes[0];
    const view = frame.current;
    if (picked !== null) view.scrollIntoView({ block: "nearest" });
    // A layer that was clicked is in sight already, and should not jump away from the pointer.
    const clicked = view.contains(document.activeElement);
    if (box && !clicked) view.scrollTo(box.x * zoom - view.clientWidth / 2, box.y * zoom - view.clientHeight / 2);
  }, [drawing, picked, zoom]);

  const parts = Array.from({ length: Math.ceil(layers.length / LAYERS_PER_PART) }, (_, index) => {
    const onCpu = slice(index).filter((layer) => layer.placement === "cpu").length;
    const first = index * LAYERS_PER_PART;
    return html`<option value=${index}>Layers ${first + 1}–${first + slice(index).length} (${onCpu} on the CPU)</option>`;
  });
  const [width, height] = [drawing.width, drawing.height].map((size) => (drawing.boxes.length ? size : 0));
  return html`<div class="with-aside">
    <section class="card">
      <div class="toolbar">
        ${parts.length > 1 &&
        html`<select aria-label="Part of the graph" value=${part} onChange=${(event) => onPick(slice(Number(event.target.value))[0].name)}>${parts}</select>`}
        <select aria-label="Zoom" value=${zoom} onChange=${(event) => setZoom(Number(event.target.value))}>
          ${ZOOMS.map((scale) => html`<option value=${scale}>${format.percent(scale)}</option>`)}
        </select>
        <span class="quiet">Choose a layer to see its details.</span>
      </div>
      <div class="graph" ref=${frame}>
        <svg width=${width * zoom} height=${height * zoom} viewBox="0 0 ${width} ${height}" role="group" aria-label="Graph of layers">
          <path class="wires" d=${drawing.wires} />
          ${drawing.boxes.map((box) => html`<${Box} ...${box} picked=${box.layer.name === picked} onPick=${onPick} />`)}
        </svg>
      </div>
    </section>
    <aside>
      ${position >= 0 && html`<${Details} layer=${layers[position]} layers=${layers} onPick=${onPick} />`}
      <${Reasons} layers=${layers} onPick=${onPick} />
    </aside>
  </div>`;
}

// Lays out and draws a part of the graph. An edge to a layer in another part ends in a stub, which leads there.
import { Graph, layout } from "../../vendor/dagre.js";
import * as format from "../format.js";
import { html } from "../ui.js";

const BOX = { width: 210, height: 42 };

/** A long name loses what every layer shares: the model's folder, and the exporter's ending. Then it loses its middle. */
function label(name) {
  const cuts = [/_output_0\b/, /^[^/]+\/(?=.*\/)/, /(?<=^.{21}).+(?=.{8}$)/su];
  return cuts.reduce((text, cut, index) => (text.length > 30 ? text.replace(cut, index < 2 ? "" : "…") : text), name.split(/(?<=.);/s)[0]);
}

/** Layers from `start` up to `end`, with the inputs and the stubs around them. */
export function arrange({ layers, inputs }, start, end) {
  const own = layers.slice(start, end);
  const [made, read] = [new Set(own.map(({ name }) => name)), new Set(own.flatMap((layer) => layer.inputs))];
  const nodes = [
    ...inputs.filter(({ name }) => read.has(name)).map(({ name }) => ({ name, op: "input", placement: "port", inputs: [] })),
    ...layers.slice(0, start).filter(({ name }) => read.has(name)).map(({ name }) => ({ name, op: "↑ earlier part", placement: "stub", inputs: [] })),
    ...own,
    ...layers.slice(end).flatMap(({ name, inputs }) => (inputs.some((x) => made.has(x)) ? [{ name, op: "↓ later part", placement: "stub", inputs: inputs.filter((x) => made.has(x)) }] : [])),
  ];
  // Numbered, because dagre keeps its nodes in plain objects, where a layer named "constructor" would be at risk.
  const numbers = new Map(nodes.map((node, index) => [node.name, `n${index}`]));
  const graph = new Graph().setGraph({ nodesep: 18, ranksep: 24, edgesep: 10, marginx: 16, marginy: 16 });
  for (const node of nodes) graph.setNode(numbers.get(node.name), { ...BOX, layer: node });
  for (const node of nodes) {
    for (const name of node.inputs) if (numbers.has(name)) graph.setEdge(numbers.get(name), numbers.get(node.name), {});
  }
  layout(graph);
  return {
    ...(nodes.length ? graph.graph() : { width: 0, height: 0 }),
    boxes: graph.nodes().map((id) => graph.node(id)),
    wires: graph.edges().map((edge) => `M${graph.edge(edge).points.map(({ x, y }) => `${x} ${y}`).join("L")}`).join(""),
  };
}

function Box({ x, y, layer, picked, onPick }) {
  const pick = () => onPick(layer.name);
  const place = ["kpu", "cpu"].includes(layer.placement) && layer.placement.toUpperCase();
  const control = layer.placement !== "port" && {
    role: "button",
    tabindex: 0,
    "aria-pressed": picked,
    "aria-label": [layer.op, place, format.ownName(layer.name)].filter(Boolean).join(" "),
    onClick: pick,
    onKeyDown: (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), pick()),
  };
  return html`<g class="node ${layer.placement}" transform="translate(${x - BOX.width / 2} ${y - BOX.height / 2})" ...${control}>
    <title>${format.ownName(layer.name)}${layer.reason && `\n${layer.reason}`}</title>
    <rect ...${BOX} rx="7" />
    <text x="10" y="17" class="op">${format.tail(layer.op, 16)}</text>
    ${place && html`<text x=${BOX.width - 9} y="17" class="place">${place}</text>`}
    <text x="10" y="33">${label(layer.name)}</text>
  </g>`;
}

export function Drawing({ drawing: { width, height, wires, boxes }, zoom, picked, onPick }) {
  return html`<svg width=${width * zoom} height=${height * zoom} viewBox="0 0 ${width} ${height}" role="group" aria-label="Graph of layers">
    <path class="wires" d=${wires} />
    ${boxes.map((box) => html`<${Box} key=${box.layer.name} ...${box} picked=${box.layer.name === picked} onPick=${onPick} />`)}
  </svg>`;
}

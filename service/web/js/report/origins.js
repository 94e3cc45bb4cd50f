// Finds layers by their own names, and by those of the source model's nodes that went into them.
import * as format from "../format.js";
import { html, LayerLink, useSome } from "../ui.js";

const FATES = {
  kept: "is",
  merged: "is merged into",
  constant: "was worked out while compiling, for",
  "no-op": "changes nothing, and was dropped beside",
};
const FATES_WITHOUT_LAYER = {
  merged: "was cancelled by a rewrite",
  constant: "was worked out while compiling",
  "no-op": "changes nothing, and was dropped",
  unused: "was dropped, as no output needs it",
};

/** The source nodes whose work a layer does. */
export const nodesIn = (report) => Map.groupBy((report.origins ?? []).filter(({ fate }) => ["kept", "merged"].includes(fate)), ({ layer }) => layer);

/** Source nodes, then layers that no found node leads to. A whole name comes first, and the others in a joined one do not count. */
export function search(report, query) {
  const matches = ({ name, op }) => format.mentions(`${format.ownName(name)} ${op}`, query) || name === query.trim();
  const nodes = (report.origins ?? []).filter(matches);
  const reached = new Set(nodes.map(({ layer }) => layer));
  const layers = report.layers.filter((layer) => !reached.has(layer.name) && (matches(layer) || matches({ name: layer.source, op: "" })));
  const rank = ({ name, fate }) => (name.split(";")[0].toLowerCase() === query.trim().toLowerCase() ? 0 : fate === "constant" ? 2 : 1);
  return [...nodes, ...layers.map(({ name, op }) => ({ name, op, layer: name, fate: "kept" }))].sort((a, b) => rank(a) - rank(b));
}

function Finding({ found: { name, op, layer, fate }, onPick }) {
  const link = layer !== null && html`<${LayerLink} name=${layer} onPick=${onPick} />`;
  if (layer === name) return html`<li>${op} ${link}</li>`;
  return html`<li>${op} <code title=${name}>${format.ownName(name)}</code> <span class="quiet">${(link ? FATES : FATES_WITHOUT_LAYER)[fate]}</span> ${link}</li>`;
}

export function Findings({ found, onPick }) {
  const [shown, more] = useSome(found, 4);
  return html`<section class="found" aria-label="Found">
    <p class="quiet" role="status">${found.length ? `${format.whole(found.length)} found` : "Nothing has that name."}</p>
    <ul>${shown.map((one) => html`<${Finding} found=${one} onPick=${onPick} />`)}</ul>
    ${more}
  </section>`;
}

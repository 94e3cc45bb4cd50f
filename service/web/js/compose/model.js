// The first step: a model goes up at once, and comes back described, with a fix for what would stop a compile.
import * as format from "../format.js";
import { html, Notice, Signature, useSome } from "../ui.js";
import { DropZone, FileButton } from "./drop.js";
import { LanguageNeeds } from "./language.js";
import { same } from "./options.js";
import { OpenSizes } from "./sizes.js";

/** Only the cut that the server proposed is known to exist, and to leave the unsupported nodes out. */
function Cut({ names, proposed, onEdit }) {
  const where = format.listed(names.map(format.ownName));
  return html`<${Notice}>
    ${proposed
      ? `The model is cut at ${where}. What comes after is left to your own code.`
      : `You ask for the model to end at ${where}. The compile will tell whether it can.`}
    <div><button type="button" onClick=${() => onEdit({ output_names: null })}>Undo the cut</button></div>
  <//>`;
}

function Unsupported({ model, onEdit }) {
  const [shown, more] = useSome(model.unsupported, 5);
  const cut = model.cut_output_names;
  return html`<${Notice} tone="bad" title="${format.counted(model.unsupported.length, "node")} cannot be compiled">
    <ul>${shown.map((node) => html`<li>${node.op} <code>${format.ownName(node.name)}</code>: ${node.reason}</li>`)}</ul>
    ${more}
    ${cut.length > 0 && html`<div><button type="button" onClick=${() => onEdit({ output_names: cut })}>Cut the model before them</button></div>`}
  <//>`;
}

function Findings({ draft: { model, edits }, options, findsSizes, onEdit }) {
  // The warning about open dimensions has a form of its own below.
  const warnings = model.warnings.filter((warning) => !warning.includes("shape_bucket_range_info"));
  const nodes = Object.values(model.op_counts).reduce((sum, count) => sum + count, 0);
  const cut = options.output_names ?? [];
  const proposed = cut.length > 0 && same(cut, model.cut_output_names);
  return html`<${Signature} ...${model} />
    ${model.unsupported.length === 0
      ? html`<p><span class="badge good">Supported</span> <span class="quiet">${format.counted(nodes, "node")}, ${model.quantised ? "already quantised" : "float"}</span></p>`
      : !proposed && html`<${Unsupported} model=${model} onEdit=${onEdit} />`}
    ${cut.length > 0 && html`<${Cut} names=${cut} proposed=${proposed} onEdit=${onEdit} />`}
    <${OpenSizes} key=${model.id} model=${model} edits=${edits} options=${options} findsSizes=${findsSizes} onEdit=${onEdit} />
    ${warnings.map((warning) => html`<${Notice} tone="warn">${warning}<//>`)}`;
}

export function ModelStep({ draft, options, findsSizes, onFiles, onEdit }) {
  const { model, reading, modelProblem } = draft;
  const resting = model
    ? html`<span><strong>${model.name}</strong> <span class="quiet">${format.bytes(model.size)}</span></span>`
    : html`<span>Drop an <strong>ONNX</strong> or <strong>TFLite</strong> file here</span>`;
  return html`<section class="card step" aria-label="Model">
    <h2>Model</h2>
    <${DropZone} onFiles=${onFiles} filled=${Boolean(model)}>
      ${reading
        ? html`<span role="status">${reading.progress < 1 ? "Uploading…" : "Reading the model…"}</span>
            <progress value=${reading.progress} aria-label="Upload"></progress>
            <button type="button" onClick=${() => reading.stop.abort()}>Stop the upload</button>`
        : resting}
      <${FileButton} onFiles=${onFiles} multiple>${model ? "Change model" : "Choose a model"}<//>
    <//>
    ${modelProblem && html`<${Notice} tone="bad">${modelProblem}${model && `\nThe model is still ${model.name}.`}<//>`}
    ${model && html`<${options.preset === "llm" || options.context_length ? LanguageNeeds : Findings} ...${{ draft, options, findsSizes, onFiles, onEdit }} />`}
  </section>`;
}

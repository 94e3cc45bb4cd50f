// The first step: a model goes up at once, and comes back described, with a fix for what would stop a compile.
import { upload } from "../api.js";
import * as format from "../format.js";
import { html, Notice, Signature, useRef, useSome, useState } from "../ui.js";
import { DropZone, FileButton } from "./drop.js";

function Unsupported({ model, options, onFix }) {
  const [shown, more] = useSome(model.unsupported, 5);
  const cut = model.cut_output_names;
  if (options.output_names?.length) {
    return html`<${Notice}>The model is cut at ${options.output_names.join(", ")}. What comes after is left to your own code.<//>`;
  }
  return html`<${Notice} tone="bad" title="${format.counted(model.unsupported.length, "node")} cannot be compiled">
    <ul>${shown.map((node) => html`<li>${node.op} <code>${node.name}</code>: ${node.reason}</li>`)}</ul>
    ${more}
    ${cut.length > 0 && html`<div><button type="button" onClick=${() => onFix({ output_names: cut })}>Cut the model before them</button></div>`}
  <//>`;
}

/** The open dimensions that no option settles. A leading one is a batch, which the compiler takes as 1. */
function openDimensions({ inputs }, options) {
  const settled = { ...options.shape_bucket_range_info, ...options.shape_bucket_fix_var_map };
  const sizes = inputs.flatMap(({ name, shape }) => (options.input_shapes?.[name] ?? shape).slice(shape.length > 1 ? 1 : 0));
  return [...new Set(sizes.filter((size) => typeof size === "string" && !Object.hasOwn(settled, size)))];
}

function OpenDimension({ name, options, onFix }) {
  const [least, setLeast] = useState(256);
  const [most, setMost] = useState(256);
  const size = (label, value, set) =>
    html`<label>${label} <input type="number" min="1" max="99999" aria-label="${name} ${label}" value=${value} onInput=${(event) => set(Number(event.target.value))} /></label>`;
  const [option, value] = least === most ? ["shape_bucket_fix_var_map", most] : ["shape_bucket_range_info", [Math.min(least, most), Math.max(least, most)]];
  return html`<div class="toolbar">
    <code>${name}</code> ${size("from", least, setLeast)} ${size("to", most, setMost)}
    <button type="button" onClick=${() => onFix({ [option]: { ...options[option], [name]: value } })}>Set</button>
  </div>`;
}

function Findings({ model, options, onFix }) {
  const open = openDimensions(model, options);
  // The warning about open dimensions has a form of its own below.
  const warnings = model.warnings.filter((warning) => !warning.includes("shape_bucket_range_info"));
  const nodes = Object.values(model.op_counts).reduce((sum, count) => sum + count, 0);
  return html`<${Signature} ...${model} />
    ${model.unsupported.length > 0
      ? html`<${Unsupported} model=${model} options=${options} onFix=${onFix} />`
      : html`<p><span class="badge good">Supported</span> <span class="quiet">${format.counted(nodes, "node")}, ${model.quantised ? "already quantised" : "float"}</span></p>`}
    ${open.length > 0 &&
    html`<${Notice} tone="warn" title="The model leaves sizes open">
      Give each one size, or a range to compile for. ${open.map((name) => html`<${OpenDimension} key=${name} name=${name} options=${options} onFix=${onFix} />`)}
    <//>`}
    ${warnings.map((warning) => html`<${Notice} tone="warn">${warning}<//>`)}`;
}

export function ModelStep({ model, options, limits, onModel, onFix }) {
  const [{ progress, problem }, setState] = useState({});
  const latest = useRef();
  const receive = async (files) => {
    const file = (latest.current = files.find(({ name }) => /\.(onnx|tflite)$/i.test(name)) ?? files[0]);
    const report = (state) => latest.current === file && setState(state);
    onModel(null);
    if (file.size > limits.max_upload_mb * 2 ** 20) return report({ problem: `${file.name} is over this server's limit of ${limits.max_upload_mb} MB.` });
    try {
      report({ progress: 0 });
      const uploaded = await upload("/v1/models", [["model", file]], (progress) => report({ progress }));
      report({});
      if (latest.current === file) onModel(uploaded);
    } catch (error) {
      report({ problem: `${file.name}: ${error.message}` });
    }
  };
  const prompt =
    progress === undefined
      ? html`<span>Drop an <strong>ONNX</strong> or <strong>TFLite</strong> file here</span>`
      : html`<span role="status">${progress < 1 ? "Uploading…" : "Reading the model…"}</span><progress value=${progress} aria-label="Upload"></progress>`;
  return html`<section class="card step">
    <h2>Model</h2>
    <${DropZone} onFiles=${receive} filled=${Boolean(model)}>
      ${model ? html`<span><strong>${model.name}</strong> <span class="quiet">${format.bytes(model.size)}</span></span>` : prompt}
      <${FileButton} onFiles=${receive}>${model ? "Change model" : "Choose a model"}<//>
    <//>
    ${problem && html`<${Notice} tone="bad">${problem}<//>`}
    ${model && html`<${Findings} model=${model} options=${options} onFix=${onFix} />`}
  </section>`;
}

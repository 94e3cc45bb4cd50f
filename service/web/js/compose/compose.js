// A new compile: model, photos, preset and options. "Compile again" starts it from an earlier job.
import { getJson, jobPath } from "../api.js";
import { html, Loaded, Notice, useLoad, useState, useTitle } from "../ui.js";
import { FileButton } from "./drop.js";
import { ModelStep } from "./model.js";
import { changed, OptionChips, OptionsForm, withoutDefaults } from "./options.js";
import { presetBehind, presetOptions, Presets, suggestedPreset } from "./presets.js";
import { SamplesStep } from "./samples.js";
import { reusing, submitJob } from "./submit.js";

// These hold the names of a model's tensors and dimensions, and so go when the model does.
const BY_NAME = ["output_names", "input_shapes", "preprocess_inputs", "shape_bucket_range_info", "shape_bucket_fix_var_map"];
const without = (options, names) => Object.fromEntries(Object.entries(options).filter(([name]) => !names.includes(name)));

async function prepare(again) {
  const [{ limits, options_schema: schema }, presets] = await Promise.all([getJson("/v1/capabilities"), getJson("/presets.json")]);
  const start = { model: null, files: [], kept: 0, preset: null, edits: {} };
  if (again) {
    const job = await getJson(jobPath(again));
    const model = await getJson(job.links.model);
    const preset = presetBehind(job.options, presets, model);
    const edits = without(withoutDefaults(job.options, schema), Object.keys(presetOptions(presets[preset], model)));
    Object.assign(start, reusing(job), { model, preset, edits });
  }
  return { limits, schema, presets, start };
}

function Scheme({ draft, update }) {
  const name = draft.scheme?.name ?? (draft.keptScheme && "The earlier job's");
  return html`<fieldset>
    <legend>quant scheme</legend>
    <div class="toolbar">
      <${FileButton} accept=".json" onFiles=${([scheme]) => update({ scheme })}>Choose QuantScheme.json<//>
      ${name && html`${name} <button type="button" onClick=${() => update({ scheme: null, keptScheme: false })}>Remove</button>`}
    </div>
  </fieldset>`;
}

function Form({ limits, schema, presets, start }) {
  const [draft, setDraft] = useState(start);
  const [{ progress, error }, setSending] = useState({});
  const update = (changes) => setDraft((old) => ({ ...old, ...changes }));
  const edit = (changes) => setDraft((old) => ({ ...old, edits: { ...old.edits, ...changes } }));

  const { model } = draft;
  const ofPreset = (name) => (name && model ? presetOptions(presets[name], model) : null);
  const preset = !model || ofPreset(draft.preset) ? draft.preset : suggestedPreset(model);
  const options = changed(ofPreset(preset), draft.edits);
  const choose = (name) => {
    // A preset takes back the options that any preset sets, and leaves the user's others alone.
    const taken = Object.keys(presets).flatMap((other) => Object.keys(ofPreset(other) ?? {}));
    update({ preset: name, edits: without(draft.edits, taken) });
  };
  const replaceModel = (next) => update({ model: next, ...(!next && { edits: without(draft.edits, BY_NAME) }) });

  const submit = async (event) => {
    event.preventDefault();
    const size = draft.files.reduce((sum, file) => sum + file.size, 0);
    if (size > limits.max_upload_mb * 2 ** 20 || draft.files.length > limits.max_files) {
      return setSending({ error: new Error(`This server takes up to ${limits.max_files} files and ${limits.max_upload_mb} MB. Use fewer photos.`) });
    }
    setSending({ progress: 0 });
    await submitJob({ ...draft, modelId: model.id, options }, (progress) => setSending({ progress })).catch((error) => setSending({ error }));
  };
  const hasRanges = draft.files.length || draft.kept || draft.scheme || draft.keptScheme || model?.quantised;
  const reveal = (event) => event.target.closest("details")?.setAttribute("open", "");

  return html`<form class="stack steps" onSubmit=${submit} onInvalidCapture=${reveal}>
    <div>
      <h1>${start.model ? "Compile again" : "Compile a model for the K230"}</h1>
      <p class="quiet">A model and a few photos go in. A kmodel for the Kendryte K230's KPU comes out.</p>
    </div>
    <div class="pair">
      <${ModelStep} model=${model} options=${options} limits=${limits} onModel=${replaceModel} onFix=${edit} />
      <${SamplesStep} files=${draft.files} kept=${draft.kept} quantised=${model?.quantised} onChange=${update} />
    </div>
    <section class="card step">
      <h2>Kind of model</h2>
      <${Presets} presets=${presets} summary=${model} chosen=${preset} onChoose=${choose} />
      ${Object.keys(options).length > 0 && html`<${OptionChips} options=${options} />`}
      <details open=${Boolean(start.model)}>
        <summary>Options</summary>
        <${OptionsForm} schema=${schema} options=${options} onChange=${edit} />
        <${Scheme} draft=${draft} update=${update} />
      </details>
    </section>
    ${model && !hasRanges && options.target !== "cpu" &&
    html`<${Notice} tone="warn">Without photos, this model cannot be quantised. It will compile to float code for the CPU, which is much slower than the KPU.<//>`}
    ${error &&
    html`<${Notice} tone="bad">
      ${error.message}
      ${Object.keys(error.fix ?? {}).length > 0 && html`<div><button type="button" onClick=${() => (edit(error.fix), setSending({}))}>Apply the fix</button></div>`}
    <//>`}
    <div class="toolbar">
      <button class="primary large" disabled=${!model || progress !== undefined}>Compile</button>
      <span class="quiet" role="status">${!model ? "Choose a model first." : progress !== undefined && `Uploading… ${Math.round(100 * progress)}%`}</span>
    </div>
  </form>`;
}

export function Compose({ again }) {
  useTitle("Compile");
  return html`<${Loaded} state=${useLoad(() => prepare(again), [again])}>${(ready) => html`<${Form} ...${ready} />`}<//>`;
}

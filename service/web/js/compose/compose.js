// A new compile: model, photos, preset and options. "Compile again" starts it from an earlier job.
import { getJson, jobPath } from "../api.js";
import * as format from "../format.js";
import { Loaded, useLoad } from "../load.js";
import { useStore } from "../store.js";
import { html, Notice, useState, useTitle } from "../ui.js";
import { discardDraft, openDraft } from "./draft.js";
import { FileButton } from "./drop.js";
import { EvaluationStep } from "./evaluation.js";
import { totalSize } from "./files.js";
import { takeFiles } from "./intake.js";
import { ModelStep } from "./model.js";
import { changed, editsIn, OptionChips, OptionsForm, without } from "./options.js";
import { hasMarks, offered, presetOptions, Presets, suggestedPreset, withPreset } from "./presets.js";
import { SamplesStep } from "./samples.js";
import { reusing, submitJob } from "./submit.js";

/** Where the page wants more than the server's defaults give. */
const PAGE_DEFAULTS = { preview: true };

async function fromJob(id, { schema, presets }) {
  const job = await getJson(jobPath(id));
  const model = await getJson(job.links.model);
  const preset = presetOptions(presets[job.options.preset ?? "auto"], model) ? (job.options.preset ?? "auto") : "auto";
  const edits = editsIn(without(job.options, ["preset"]), presetOptions(presets[preset], model), schema);
  return { model, preset, edits, ...reusing(job) };
}

async function prepare(user, again) {
  const [{ limits, options_schema: schema }, presets] = await Promise.all([getJson("/v1/capabilities"), getJson("/presets.json")]);
  for (const [name, value] of Object.entries(PAGE_DEFAULTS)) schema.properties[name].default = value;
  const server = { limits, schema, presets: offered(presets) };
  return { server, store: await openDraft(user, again, () => (again ? fromJob(again, server) : {})) };
}

async function send(store, options, limits) {
  const { model } = store.state;
  const files = [...store.state.files, ...store.state.evaluation];
  const stop = new AbortController();
  const onProgress = (progress) => store.update({ sending: { stop, progress }, refusal: null });
  try {
    if (totalSize(files) > limits.max_upload_mb * 2 ** 20 || files.length > limits.max_files) {
      throw new Error(`This server takes up to ${limits.max_files} files and ${limits.max_upload_mb} MB. Use fewer photos.`);
    }
    onProgress(0);
    await submitJob({ ...store.state, modelId: model.id, options: { ...(!options.context_length && PAGE_DEFAULTS), ...options } }, { signal: stop.signal, onProgress });
    store.update({ sending: null, sent: true });
  } catch (error) {
    // The sign-in form speaks of a revoked token.
    store.update({ sending: null, refusal: stop.signal.aborted || error.status === 401 ? null : error });
  }
}

function Scheme({ draft, update }) {
  const name = draft.scheme?.name ?? (draft.keptScheme && "The earlier job's");
  return html`<fieldset>
    <legend>quant scheme</legend>
    <div class="toolbar">
      <${FileButton} accept=".json" onFiles=${([{ file }]) => update({ scheme: file })}>Choose QuantScheme.json<//>
      ${name && html`${name} <button type="button" onClick=${() => update({ scheme: null, keptScheme: false })}>Remove</button>`}
    </div>
  </fieldset>`;
}

function SetAside({ from, names, values, update }) {
  return html`<${Notice}>
    What you set for ${from} is not used for this model: ${format.listed(names)}.
    <div><button type="button" onClick=${() => update({ ...values, setAside: null })}>Use it here too</button></div>
  <//>`;
}

function Refusal({ error: { message, fix = {} }, onFix }) {
  return html`<${Notice} tone="bad">
    ${message} ${Object.keys(fix).length > 0 && html`<div><button type="button" onClick=${() => onFix(fix)}>Apply the fix</button></div>`}
  <//>`;
}

function Form({ store, server, onStartOver }) {
  const { limits, schema, presets } = server;
  const draft = useStore(store);
  const { model, reading, sending } = draft;
  const update = (changes) => store.update({ ...changes, refusal: null, sent: false });
  const edit = (changes) => update({ edits: { ...store.state.edits, ...changes } });

  const ofPreset = (name) => (name && model ? presetOptions(presets[name], model) : null);
  const preset = !model || ofPreset(draft.preset) ? (draft.preset ?? "auto") : suggestedPreset(model);
  const options = model ? withPreset(presets[preset], model, draft.edits, schema) : changed({}, draft.edits);
  const kind = options.context_length || preset === "llm" ? "text" : "photos";
  const take = (zone) => (files) => takeFiles(store, files, zone, server);
  const choose = (name) => {
    // A preset takes back the options that any preset sets, and leaves the user's others alone.
    const taken = Object.keys(presets).flatMap((other) => Object.keys(ofPreset(other) ?? presets[other].options));
    update({ preset: name, edits: without(draft.edits, taken) });
  };
  const hasRanges = draft.files.length || draft.kept || draft.scheme || draft.keptScheme || model?.quantised;
  const reveal = (event) => event.target.closest("details")?.setAttribute("open", "");

  return html`<form class="stack steps" onSubmit=${(event) => (event.preventDefault(), send(store, options, limits))} onInvalidCapture=${reveal}>
    <div class="heading">
      <div>
        <h1>${draft.earlier ? "Compile again" : "Compile a model for the K230"}</h1>
        <p class="quiet">A model and a few samples go in. A kmodel for the Kendryte K230's KPU comes out.</p>
      </div>
      ${(model || draft.files.length > 0) && html`<button type="button" onClick=${onStartOver}>Start over</button>`}
    </div>
    <div class="pair">
      <${ModelStep} draft=${draft} options=${options} findsSizes=${preset === "auto" && model && hasMarks(model)} onFiles=${take("model")} onEdit=${edit} />
      <${SamplesStep} draft=${draft} kind=${kind} onFiles=${take("samples")} onChange=${update} />
    </div>
    <${EvaluationStep} draft=${draft} kind=${kind} onFiles=${take("evaluation")} onChange=${update} />
    <section class="card step">
      <h2>Kind of model</h2>
      ${draft.setAside && html`<${SetAside} ...${draft.setAside} update=${update} />`}
      <${Presets} presets=${presets} summary=${model} chosen=${preset} onChoose=${choose} />
      ${Object.keys(options).length > 0 && html`<${OptionChips} options=${options} />`}
      <details open=${Boolean(draft.earlier)}>
        <summary>Options</summary>
        <${OptionsForm} key=${model?.id} schema=${schema} options=${options} onChange=${edit} />
        <${Scheme} draft=${draft} update=${update} />
      </details>
    </section>
    ${model && !hasRanges && kind === "photos" && options.target !== "cpu" &&
    html`<${Notice} tone="warn">Without samples, this model cannot use the chip's accelerator. It will run on the CPU, often hundreds of times slower.<//>`}
    ${draft.refusal && html`<${Refusal} error=${draft.refusal} onFix=${edit} />`}
    <div class="toolbar">
      <button class="primary large" disabled=${!model || Boolean(reading || sending)}>Compile</button>
      <span class="quiet" role="status">${!model ? "Choose a model first." : sending && `Uploading… ${Math.round(100 * sending.progress)}%`}</span>
      ${sending && html`<button type="button" onClick=${() => sending.stop.abort()}>Stop the upload</button>`}
    </div>
  </form>`;
}

export function Compose({ user, again }) {
  useTitle("Compile");
  const [starts, setStarts] = useState(0);
  const startOver = () => (discardDraft(user, again), setStarts(starts + 1));
  return html`<${Loaded} state=${useLoad(() => prepare(user, again), [user, again, starts])}>
    ${(ready) => html`<${Form} ...${ready} onStartOver=${startOver} />`}
  <//>`;
}

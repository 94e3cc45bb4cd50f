// Sends a job: a new one, or an earlier one with a fix.
import { newKey, upload } from "../api.js";
import { Action, html } from "../ui.js";
import { changed, OptionChips } from "./options.js";

/** The last request that got no reply. It may have made a job, so a second press sends the same key. */
let unanswered = null;

function keyFor(fields) {
  const values = fields.flat();
  const repeated = unanswered?.values.length === values.length && values.every((value, index) => value === unanswered.values[index]);
  if (!repeated) unanswered = { values, key: newKey() };
  return unanswered.key;
}

/** Queues a job and opens it. `earlier` is the id of the job whose files the `kept…` ones are. */
export async function submitJob({ modelId, options, files = [], scheme, earlier, keptSamples, unwanted = [], keptScheme }, settings) {
  const fields = [
    ["model_id", modelId],
    ["options", JSON.stringify(options)],
    keptSamples && ["calibration_from", earlier],
    keptSamples && unwanted.length && ["calibration_without", unwanted.join()],
    ...files.map(({ file }) => ["calibration", file]),
    scheme ? ["quant_scheme", scheme] : keptScheme && ["quant_scheme_from", earlier],
  ].filter(Boolean);
  const from = location.hash;
  const job = await upload("/v1/jobs", fields, { ...settings, key: keyFor(fields) });
  unanswered = null;
  if (location.hash === from) location.hash = `#/jobs/${job.id}`;
}

export function Fix({ job, fix, children }) {
  const again = { modelId: job.model_id, earlier: job.id, keptSamples: job.calibration_files > 0, keptScheme: job.has_quant_scheme };
  return html`<div class="toolbar">
    <${Action} class="primary" run=${() => submitJob({ ...again, options: changed(job.options, fix) })}>${children}<//>
    <${OptionChips} options=${fix} />
  </div>`;
}

// Sends a job: a new one, or an earlier one with a fix.
import { newKey, upload } from "../api.js";
import { Action, html } from "../ui.js";
import { sentFiles } from "./draft.js";
import { changed, OptionChips } from "./options.js";

/** The last request that got no reply. It may have made a job, so a second press sends the same key. */
let unanswered = null;

function keyFor(fields) {
  const values = fields.flat();
  const repeated = unanswered?.values.length === values.length && values.every((value, index) => value === unanswered.values[index]);
  if (!repeated) unanswered = { values, key: newKey() };
  return unanswered.key;
}

/** The fields of a draft that use a job's files again. */
export function reusing(job) {
  const files = sentFiles.get(job.id);
  const keptFiles = files?.length === job.calibration_files ? files : [];
  return { earlier: job.id, kept: job.calibration_files, keptFiles, keptEvaluation: job.evaluation_files, keptScheme: job.has_quant_scheme };
}

/** Queues a job for a draft, and opens it. */
export async function submitJob({ modelId, options, files = [], tokenizer = [], evaluation = [], scheme, ...reused }, settings) {
  const { earlier, kept, keptFiles, keptEvaluation, keptScheme } = reused;
  const fields = [
    ["model_id", modelId],
    ["options", JSON.stringify(options)],
    earlier && ["original", earlier],
    kept && ["calibration_from", earlier],
    ...[...files, ...tokenizer].map(({ file }) => ["calibration", file]),
    keptEvaluation && ["evaluation_from", earlier],
    ...evaluation.map(({ file, path }) => ["evaluation", file, path]),
    scheme ? ["quant_scheme", scheme] : keptScheme && ["quant_scheme_from", earlier],
  ].filter(Boolean);
  const from = location.hash;
  const job = await upload("/v1/jobs", fields, { ...settings, key: keyFor(fields) });
  unanswered = null;
  sentFiles.set(job.id, [...keptFiles, ...files]);
  if (location.hash === from) location.hash = `#/jobs/${job.id}`;
}

export function Fix({ job, fix, children }) {
  return html`<div class="toolbar">
    <${Action} class="primary" run=${() => submitJob({ ...reusing(job), modelId: job.model_id, options: changed(job.options, fix) })}>${children}<//>
    <${OptionChips} options=${fix} />
  </div>`;
}

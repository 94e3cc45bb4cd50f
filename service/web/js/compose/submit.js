// Sends a job: a new one, or an earlier one with a fix.
import { upload } from "../api.js";
import { Action, html } from "../ui.js";
import { changed, OptionChips } from "./options.js";

/** Queues a job and opens it. `earlier` is the id of the job whose files `kept` and `keptScheme` refer to. */
export async function submitJob({ modelId, options, files = [], scheme, earlier, kept, keptScheme }, onProgress) {
  const fields = [
    ["model_id", modelId],
    ["options", JSON.stringify(options)],
    kept && ["calibration_from", earlier],
    ...files.map((file) => ["calibration", file]),
    scheme ? ["quant_scheme", scheme] : keptScheme && ["quant_scheme_from", earlier],
  ];
  const job = await upload("/v1/jobs", fields.filter(Boolean), onProgress);
  location.hash = `#/jobs/${job.id}`;
}

export const reusing = (job) => ({ modelId: job.model_id, earlier: job.id, kept: job.calibration_files, keptScheme: job.has_quant_scheme });

export function Fix({ job, fix, children }) {
  return html`<div class="toolbar">
    <${Action} class="primary" run=${() => submitJob({ ...reusing(job), options: changed(job.options, fix) })}>${children}<//>
    <${OptionChips} options=${fix} />
  </div>`;
}

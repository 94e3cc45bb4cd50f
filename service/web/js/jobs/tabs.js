// The tabs of an ended job, with the two that even a failed or cancelled one has.
import { useAddress, withQuery } from "../address.js";
import { getText } from "../api.js";
import { OptionChips } from "../compose/options.js";
import * as format from "../format.js";
import { Loaded, useLoad } from "../load.js";
import { Passes } from "../report/passes.js";
import { Facts, html, Tabs } from "../ui.js";

function Log({ job }) {
  const log = useLoad(() => getText(job.links.log), [job.id]);
  const given = {
    Calibration: job.calibration_files ? format.counted(job.calibration_files, "file") : "none",
    "Evaluation set": job.evaluation_files > 0 && format.counted(job.evaluation_files, "file"),
    "Quant scheme": job.has_quant_scheme && "given",
    Options: html`<${OptionChips} options=${job.options} />`,
    "Job id": html`<code>${job.id}</code>`,
  };
  return html`<section class="card">
    <h2>What it was given</h2>
    <${Facts} of=${given} />
    <h2>Log</h2>
    <${Loaded} state=${log}>${(text) => html`<pre class="listing" tabindex="0">${text.split("\n").map((line) => html`<span>${line}</span>`)}</pre>`}<//>
  </section>`;
}

/** `views` is {name: [label, view]}. The query goes along from tab to tab, so that each is found as it was left. */
export function JobTabs({ job, tab, views }) {
  const { query } = useAddress();
  const [passes, log] = [["Passes", html`<${Passes} job=${job} />`], ["Options and log", html`<${Log} job=${job} />`]];
  const all = views ? { ...views, passes, log } : { log, passes };
  const current = Object.hasOwn(all, tab) ? tab : Object.keys(all)[0];
  const address = (name) => withQuery(`#/jobs/${job.id}/${name}`, query);
  const links = Object.fromEntries(Object.entries(all).map(([name, [label]]) => [address(name), label]));
  return html`<${Tabs} label="Views of this job" links=${links} current=${address(current)} />${all[current][1]}`;
}

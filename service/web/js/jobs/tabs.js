// The tabs of an ended job, with the two that even a failed one has.
import { getText } from "../api.js";
import { OptionChips } from "../compose/options.js";
import { Passes } from "../report/passes.js";
import { html, Loaded, Tabs, useLoad } from "../ui.js";

function Log({ job }) {
  const log = useLoad(() => getText(job.links.log), [job.id]);
  return html`<section class="card">
    <h2>Options</h2>
    <${OptionChips} options=${job.options} />
    <h2>Log</h2>
    <${Loaded} state=${log}>${(text) => html`<pre class="listing" tabindex="0">${text.split("\n").map((line) => html`<span>${line}</span>`)}</pre>`}<//>
  </section>`;
}

/** `views` is {name: [label, view]}; those that every ended job has come after them. */
export function JobTabs({ job, tab, views }) {
  const all = { ...views, passes: ["Passes", html`<${Passes} job=${job} />`], log: ["Log", html`<${Log} job=${job} />`] };
  const current = Object.hasOwn(all, tab) ? tab : Object.keys(all)[0];
  const address = (name) => `#/jobs/${job.id}/${name}`;
  const links = Object.fromEntries(Object.entries(all).map(([name, [label]]) => [address(name), label]));
  return html`<${Tabs} label="Views of this job" links=${links} current=${address(current)} />${all[current][1]}`;
}

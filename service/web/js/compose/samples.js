// The second step: calibration photos, arrays, sounds or text.
import * as format from "../format.js";
import { html, Notice, Search, useObjectUrl, useSome, useState } from "../ui.js";
import { DropZone, FileButton } from "./drop.js";
import { isViewable, spread, totalSize } from "./files.js";

const THUMBNAILS = 6;
const ENOUGH = 100;

function Sample({ sample, onRemove }) {
  const [damaged, setDamaged] = useState(false);
  const url = useObjectUrl(isViewable(sample) && sample.file);
  return html`<li title=${sample.path}>
    ${url && !damaged
      ? html`<img src=${url} alt=${sample.path} loading="lazy" onError=${() => setDamaged(true)} />`
      : html`<span class=${damaged ? "complaint" : "quiet"}>${damaged && "Damaged: "}${format.tail(sample.path, 32)}</span>`}
    <button type="button" aria-label="Remove ${sample.path}" onClick=${onRemove}>×</button>
  </li>`;
}

function Gallery({ samples, onRemove }) {
  const [query, setQuery] = useState("");
  const [shown, more] = useSome(samples.filter(({ path }) => format.mentions(path, query)), THUMBNAILS);
  // Enter in a field would send the form.
  const stay = (event) => event.key === "Enter" && event.target.type === "search" && event.preventDefault();
  return html`<ul class="thumbnails" aria-label="Samples">
      ${shown.map((sample) => html`<${Sample} key=${sample} sample=${sample} onRemove=${() => onRemove(sample)} />`)}
    </ul>
    ${(samples.length > THUMBNAILS || query) &&
    html`<div class="toolbar" onKeyDown=${stay}><${Search} label="Find a file by name" value=${query} onChange=${setQuery} />${more}</div>`}`;
}

const WORDS = {
  photos: {
    title: "Photos",
    prompt: html`Drop a <strong>folder of photos</strong> like those the camera will see`,
    purpose: "The chip computes with small integers, and these show which values it must cover. 10 to 100 will do, with no labels. Zips, WAV files and NumPy arrays work too.",
  },
  text: {
    title: "Text",
    prompt: html`Drop a <strong>text file</strong> like what the model will read and write`,
    purpose: "The chip computes with small integers, and the text shows which values it must cover. A few pages will do.",
  },
};

/** `kind` is a key of WORDS. */
export function SamplesStep({ draft: { files, kept, keptFiles, model, notes, forgotten }, kind, onFiles, onChange }) {
  const { title, prompt, purpose } = WORDS[kind];
  const thin = () => onChange({ files: spread(files, ENOUGH) });
  const shown = [...keptFiles, ...files];
  const others = (among, sample) => among.filter((one) => one !== sample);
  const remove = (sample) => onChange(files.includes(sample) ? { files: others(files, sample) } : { files: others(shown, sample), kept: 0, keptFiles: [] });
  const count = files.length + kept;
  const origin = kept ? `${files.length ? `${kept} of them ` : ""}from the earlier job` : format.bytes(totalSize(files));
  return html`<section class="card step" aria-label=${title}>
    <h2>${title} ${model?.quantised && html`<span class="quiet">(not needed for this model)</span>`}</h2>
    <${DropZone} onFiles=${onFiles} filled=${count > 0}>
      ${count > 0
        ? html`<span role="status"><strong>${format.counted(count, "file")}</strong> <span class="quiet">${origin}</span></span>`
        : html`<span>${prompt}</span>`}
      <span class="toolbar">
        <${FileButton} onFiles=${onFiles} webkitdirectory>${count ? "Add a folder" : "Choose a folder"}<//>
        <${FileButton} onFiles=${onFiles} multiple>${count ? "Add files" : "Choose files"}<//>
        ${count > 0 && html`<button type="button" onClick=${() => onChange({ files: [], kept: 0, keptFiles: [], notes: [] })}>Clear</button>`}
      </span>
    <//>
    ${shown.length > 0 && html`<${Gallery} samples=${shown} onRemove=${remove} />`}
    ${count === 0 && html`<p class="quiet">${purpose}</p>`}
    ${forgotten > 0 && html`<${Notice} tone="warn">A browser lets go of files when the page is reloaded. Choose your ${format.counted(forgotten, "file")} again.<//>`}
    ${notes.length > 0 && html`<${Notice} tone="warn">${notes.join(" ")}<//>`}
    ${files.length > 2 * ENOUGH &&
    html`<${Notice}>So many take long to upload and calibrate. <div><button type="button" onClick=${thin}>Keep ${ENOUGH}, evenly spread</button></div><//>`}
  </section>`;
}

// The second step: calibration photos or arrays.
import * as format from "../format.js";
import { html, Notice, Search, useObjectUrl, useSome, useState } from "../ui.js";
import { DropZone, FileButton } from "./drop.js";
import { isViewable, totalSize } from "./files.js";

const THUMBNAILS = 6;
const ENOUGH = 100;

/** A file that the server kept from an earlier job has only its `path` and its `index` there. */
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

export function SamplesStep({ draft: { files, kept, unwanted, model, notes, forgotten }, onFiles, onChange }) {
  const thin = () => onChange({ files: Array.from({ length: ENOUGH }, (_, index) => files[Math.floor((index * files.length) / ENOUGH)]) });
  const remove = (sample) =>
    onChange(
      sample.file
        ? { files: files.filter((one) => one !== sample) }
        : { kept: kept.filter((one) => one !== sample), unwanted: [...unwanted, sample.index] },
    );
  const count = files.length + kept.length;
  const origin = kept.length ? `${kept.length} from the earlier job` : format.bytes(totalSize(files));
  return html`<section class="card step">
    <h2>Photos ${model?.quantised && html`<span class="quiet">(not needed for this model)</span>`}</h2>
    <${DropZone} onFiles=${onFiles} filled=${count > 0}>
      ${count > 0
        ? html`<span role="status"><strong>${format.counted(count, "file")}</strong> <span class="quiet">${origin}</span></span>`
        : html`<span>Drop a <strong>folder of photos</strong> like those the camera will see</span>`}
      <span class="toolbar">
        <${FileButton} onFiles=${onFiles} webkitdirectory>${count ? "Add a folder" : "Choose a folder"}<//>
        <${FileButton} onFiles=${onFiles} multiple>${count ? "Add files" : "Choose files"}<//>
        ${count > 0 && html`<button type="button" onClick=${() => onChange({ files: [], kept: [], notes: [] })}>Clear</button>`}
      </span>
    <//>
    ${count > 0
      ? html`<${Gallery} samples=${[...kept, ...files]} onRemove=${remove} />`
      : html`<p class="quiet">They set the ranges for 8-bit arithmetic. 10 to 100 will do, with no labels. Zips and NumPy arrays work too.</p>`}
    ${forgotten > 0 && html`<${Notice} tone="warn">A browser lets go of files when the page is reloaded. Choose your ${format.counted(forgotten, "file")} again.<//>`}
    ${notes.length > 0 && html`<${Notice} tone="warn">${notes.join(" ")}<//>`}
    ${files.length > 2 * ENOUGH &&
    html`<${Notice}>So many take long to upload and calibrate. <div><button type="button" onClick=${thin}>Keep ${ENOUGH}, evenly spread</button></div><//>`}
  </section>`;
}

// The second step: calibration photos or arrays.
import * as format from "../format.js";
import { html, Notice, useEffect, useMemo, useState } from "../ui.js";
import { DropZone, FileButton } from "./drop.js";

const SAMPLE = /^[^.].*\.(jpe?g|png|bmp|webp|gif|tiff?|ppm|pgm|wav|np[yz]|bin|zip)$/i;
const VIEWABLE = /\.(jpe?g|png|bmp|webp|gif)$/i;
const THUMBNAILS = 6;
const ENOUGH = 100;

const pathOf = (file) => file.webkitRelativePath || file.name;
const identity = (file) => `${pathOf(file)} ${file.size}`;

function Thumbnails({ files }) {
  const shown = useMemo(() => files.filter(({ name }) => VIEWABLE.test(name)).slice(0, THUMBNAILS).map((file) => [file.name, URL.createObjectURL(file)]), [files]);
  useEffect(() => () => shown.forEach(([, url]) => URL.revokeObjectURL(url)), [shown]);
  return shown.length > 0 && html`<div class="thumbnails">${shown.map(([name, url]) => html`<img src=${url} alt=${name} />`)}</div>`;
}

/** `kept` is how many files of an earlier job are used again. */
export function SamplesStep({ files, kept, quantised, onChange }) {
  const [skipped, setSkipped] = useState([]);
  const add = (offered) => {
    const known = new Set(files.map(identity));
    const fresh = offered.filter((file) => SAMPLE.test(file.name) && !known.has(identity(file)));
    setSkipped(offered.filter(({ name }) => !SAMPLE.test(name) && !name.startsWith(".")));
    // In the order in which the command line reads a folder, so that both give the same kmodel.
    onChange({ files: [...files, ...fresh].sort((a, b) => (pathOf(a) < pathOf(b) ? -1 : 1)) });
  };
  const thin = () => onChange({ files: Array.from({ length: ENOUGH }, (_, index) => files[Math.floor((index * files.length) / ENOUGH)]) });
  const clear = () => (setSkipped([]), onChange({ files: [], kept: 0 }));
  const count = files.length + kept;
  const size = files.reduce((sum, file) => sum + file.size, 0);
  return html`<section class="card step">
    <h2>Photos ${quantised && html`<span class="quiet">(not needed for this model)</span>`}</h2>
    <${DropZone} onFiles=${add} filled=${count > 0}>
      ${count > 0
        ? html`<span role="status"><strong>${format.counted(count, "file")}</strong> <span class="quiet">${kept ? `${kept} from the earlier job` : format.bytes(size)}</span></span>`
        : html`<span>Drop a <strong>folder of photos</strong> like those the camera will see</span>`}
      <span class="toolbar">
        <${FileButton} onFiles=${add} webkitdirectory>${count ? "Add a folder" : "Choose a folder"}<//>
        <${FileButton} onFiles=${add} multiple>${count ? "Add files" : "Choose files"}<//>
        ${count > 0 && html`<button type="button" onClick=${clear}>Clear</button>`}
      </span>
    <//>
    <${Thumbnails} files=${files} />
    ${count === 0 && html`<p class="quiet">They set the ranges for 8-bit arithmetic. 10 to 100 will do, with no labels. Zips and NumPy arrays work too.</p>`}
    ${skipped.length > 0 && html`<${Notice} tone="warn">Left out ${format.counted(skipped.length, "file")} of a kind that cannot be read as a sample, such as ${skipped[0].name}.<//>`}
    ${files.length > 2 * ENOUGH &&
    html`<${Notice}>So many take long to upload and calibrate. <div><button type="button" onClick=${thin}>Keep ${ENOUGH}, evenly spread</button></div><//>`}
  </section>`;
}

// What the model sees: the task's metric, the photos on which the kmodel differs most, and any that the user drops.
import { useParameter } from "../address.js";
import { upload } from "../api.js";
import { DropZone, FileButton } from "../compose/drop.js";
import { advice, isLitter } from "../compose/files.js";
import * as format from "../format.js";
import { Store, useStore } from "../store.js";
import { html, Notice, Table, Toggle } from "../ui.js";
import { Pair } from "./answer.js";
import { metricMeaning, metricName } from "./figures.js";

const MOST_AT_ONCE = 8;

/** Dropped photos, newest first, as {job, name, stop} with an `example` or a `problem` once done. The server keeps none. */
const tried = new Store({ photos: [] });
const replace = (photo, ...by) => tried.update({ photos: tried.state.photos.flatMap((one) => (one === photo ? by : [one])) });

async function tryPhotos(job, dropped) {
  const files = dropped.filter((one) => !isLitter(one));
  const photos = files.slice(0, MOST_AT_ONCE).map((one) => ({ ...one, job: job.id, stop: new AbortController() }));
  const rest = files.length > MOST_AT_ONCE ? [{ job: job.id, path: `${files.length - MOST_AT_ONCE} more`, problem: "Not tried. For so many, compile again with them as the evaluation set." }] : [];
  tried.update({ photos: [...rest, ...photos, ...tried.state.photos] });
  for (const photo of photos) {
    const ask = () => upload(job.links.answers, [["photo", photo.file]], { signal: photo.stop.signal });
    const [problem] = advice([photo]);
    replace(photo, { ...photo, ...(problem ? { problem } : await ask().then((example) => ({ example }), (error) => ({ problem: error.message }))) });
  }
}

function Tried({ photo }) {
  const { path, example, problem, stop } = photo;
  const remove = html`<button type="button" class="more" aria-label="Remove ${path}" onClick=${() => (stop?.abort(), replace(photo))}>Remove</button>`;
  if (example) return html`<${Pair} example=${example}>${remove}<//>`;
  if (problem) return html`<${Notice} tone="bad" title=${path}>${problem}<div>${remove}</div><//>`;
  return html`<div class="card"><header><p role="status">Running both models on ${path}…</p>${remove}</header><progress aria-label="Running"></progress></div>`;
}

function Scores({ job, evaluation }) {
  const again = html`<a href="#/again/${job.id}">Compile again</a>`;
  if (!evaluation) return html`<section class="card"><h2>No score yet</h2><p class="quiet">${again} with an evaluation set, to score both models on photos that calibration never saw.</p></section>`;
  const { metrics, samples, labelled, task } = evaluation;
  const meaning = (name) => (task === "other" && name === "agreement" ? "How alike the outputs are, as a cosine." : metricMeaning(name));
  const columns = {
    Score: ({ name }) => html`${metricName(name)}<small class="quiet">${meaning(name)}</small>`,
    Yours: ({ name, float }) => (name === "agreement" ? "" : format.share(float)),
    kmodel: ({ kmodel }) => html`<strong>${format.share(kmodel)}</strong>`,
  };
  return html`<section class="card scores">
    <h2>On ${format.counted(samples, labelled ? "labelled sample" : "sample")}</h2>
    ${metrics.length > 0 ? html`<${Table} label="Scores" columns=${columns} items=${metrics} numeric=${["Yours", "kmodel"]} />` : html`<p>Neither model finds anything.</p>`}
    ${!labelled && html`<p class="quiet">With labels, you would see how often each is right, too.</p>`}
  </section>`;
}

const takesPhotos = ({ inputs, state = [] }) => inputs.length === state.length + 1 && inputs.some(({ shape }) => shape.length >= 3 && shape.slice(-3).some((size) => size === 3 || (size === 1 && shape.length === 4)));
const examplesOf = (report) => report.evaluation?.worst ?? report.preview ?? [];
export const hasAnswers = (report) => !report.language_model && Boolean(report.evaluation || (report.task && takesPhotos(report)));

export function Answers({ job, report }) {
  const [withLabels, setWithLabels] = useParameter("labels");
  const own = useStore(tried).photos.filter((photo) => photo.job === job.id);
  const examples = examplesOf(report);
  const onFiles = (files) => tryPhotos(job, files);
  return html`<div class="with-list answers">
    <div class="stack">
      <${Scores} job=${job} evaluation=${report.evaluation} />
      ${takesPhotos(report) &&
      html`<${DropZone} onFiles=${onFiles}>
        <span>Drop <strong>another photo</strong> to see both answers</span>
        <${FileButton} onFiles=${onFiles} multiple>Try a photo<//>
      <//>`}
    </div>
    <div class="stack">
      ${own.map((photo) => html`<${Tried} photo=${photo} />`)}
      ${examples.length > 0 &&
      html`<div class="heading">
        <h2>${report.evaluation ? `The ${examples.length} that differ most` : format.counted(examples.length, "calibration photo")}, worst first</h2>
        ${examples.some(({ labels }) => labels) && html`<${Toggle} checked=${Boolean(withLabels)} onChange=${(on) => setWithLabels(on && "1")}>Show your labels<//>`}
      </div>`}
      ${examples.map((example) => html`<${Pair} example=${example} withLabels=${withLabels} />`)}
    </div>
  </div>`;
}

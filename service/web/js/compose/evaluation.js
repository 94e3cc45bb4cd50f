// An optional step: a set on which both models are scored.
import * as format from "../format.js";
import { html, Notice } from "../ui.js";
import { DropZone, FileButton } from "./drop.js";
import { isSample, spread, totalSize } from "./files.js";

const ENOUGH = 200;
const PROMPTS = {
  photos: "Other photos, to score both models on: an Ultralytics data set, a folder for each class, or photos with no labels.",
  text: "Another text, to compare both models on. Without one, a part of the first is held back.",
};

/** A photo's labels and mask have its name, and so go with it. */
function thinned(files) {
  const stem = ({ file }) => file.name.replace(/\.[^.]*$/, "");
  const stems = new Set(files.filter(isSample).map(stem));
  const kept = new Set(spread([...stems], ENOUGH));
  return files.filter((one) => kept.has(stem(one)) || !stems.has(stem(one)));
}

export function EvaluationStep({ draft: { evaluation, keptEvaluation, evaluationOrigin, evaluationNotes }, kind, onFiles, onChange }) {
  const count = evaluation.length || keptEvaluation;
  const samples = evaluation.filter(isSample).length;
  return html`<section class="card step" aria-label="Evaluation set">
    <h2>Evaluation set <span class="quiet">(optional)</span></h2>
    <${DropZone} onFiles=${onFiles} filled=${true}>
      ${count > 0
        ? html`<span role="status">
            <strong>${format.counted(count, "file")}</strong> <span class="quiet">${evaluation.length ? (evaluationOrigin ?? format.bytes(totalSize(evaluation))) : "from the earlier job"}</span>
          </span>`
        : html`<span class="quiet">${PROMPTS[kind]}</span>`}
      <span class="toolbar">
        <${FileButton} onFiles=${onFiles} webkitdirectory>Choose a set's folder<//>
        <${FileButton} onFiles=${onFiles} multiple>Choose a set's files<//>
        ${count > 0 && html`<button type="button" onClick=${() => onChange({ evaluation: [], keptEvaluation: 0, evaluationNotes: [] })}>Remove the set</button>`}
      </span>
    <//>
    ${evaluationNotes.length > 0 && html`<${Notice} tone="warn">${evaluationNotes.join(" ")}<//>`}
    ${samples > 2 * ENOUGH &&
    html`<${Notice}>Scoring ${format.whole(samples)} takes long. <div><button type="button" onClick=${() => onChange({ evaluation: thinned(evaluation) })}>Keep ${ENOUGH}, evenly spread</button></div><//>`}
  </section>`;
}

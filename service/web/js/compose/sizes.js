// A row for each open dimension. What is typed counts at once, and stays there to be changed.
import { html, Select } from "../ui.js";
import { boundsOf, givenAs, openDimensions, settling } from "./dimensions.js";
import { useTyped } from "./options.js";

const PARTS = ["from", "to", "step"];

function readBounds(texts) {
  if (texts.some((text) => !/^\s*\d{0,9}\s*$/.test(text))) throw new Error("Give whole numbers.");
  const [from, to, step] = texts.map((text) => (text.trim() ? Number(text) : null));
  if (from === null && to === null) return [];
  if ((to ?? from) === 0) throw new Error("Only a range may start at 0.");
  if (from === null || to === null || from === to) return [from ?? to];
  if (from > to) throw new Error(`The range ends at ${to}, before it starts.`);
  return step ? [from, to, step] : [from, to];
}

/** `fallback` is the size that it takes if the row is left empty. */
function Bounds({ label, bounds, fallback, onChange }) {
  const { text: texts, problem, type } = useTyped(bounds, (value) => PARTS.map((_, index) => String(value[index] ?? "")), readBounds, onChange);
  const hints = [fallback, "same", "auto"];
  const lacking = !fallback && bounds.length === 0 && `Give ${label} a size, or a range.`;
  return html`${PARTS.map(
      (part, index) => html`<label class="toggle">
        ${part}
        <input
          inputmode="numeric"
          aria-label="${label} ${part}"
          aria-invalid=${Boolean(problem)}
          placeholder=${hints[index]}
          value=${texts[index]}
          ref=${(element) => void (index === 0 && element?.setCustomValidity(problem || lacking || ""))}
          onInput=${(event) => type(texts.with(index, event.target.value))}
        />
      </label>`,
    )}
    ${problem && html`<span class="complaint">${problem}</span>`}`;
}

/** `edits` are the user's own options, and `options` are those with the preset's. With `findsSizes`, the compiler may know them. */
export function OpenSizes({ model, edits, options, findsSizes, onEdit }) {
  const dimensions = openDimensions(model);
  if (dimensions.length === 0) return null;
  const row = (dimension, index) => {
    const settle = (how) => onEdit(settling(model, dimension, how, edits));
    // The file does not say whether an unnamed dimension is that of another input, as a mask's length is.
    const others = dimension.unnamed ? dimensions.slice(0, index).filter((other) => other.places[0][0] !== dimension.places[0][0]) : [];
    const equalTo = others.find((other) => other.name === givenAs(dimension, edits))?.name ?? "";
    const choices = Object.fromEntries([["", "its own size"], ...others.map((other) => [other.name, `the same as ${other.label}`])]);
    const fallback = boundsOf(dimension, options)[0] ?? (dimension.isBatch ? 1 : findsSizes ? "auto" : null);
    return html`<div class="toolbar size" key=${dimension.name}>
      <code>${dimension.label}</code>
      ${others.length > 0 && html`<${Select} label="${dimension.label} has" choices=${choices} value=${equalTo} onChange=${(name) => settle({ equalTo: name || undefined })} />`}
      ${!equalTo && html`<${Bounds} label=${dimension.label} bounds=${boundsOf(dimension, edits)} fallback=${fallback} onChange=${(bounds) => settle({ bounds })} />`}
      ${dimension.isBatch && boundsOf(dimension, options).length === 0 && !equalTo && html`<small class="quiet">Left empty, it is taken as a batch of 1.</small>`}
    </div>`;
  };
  return html`<div class="sizes" role="group" aria-label="Open sizes">
    <h3>The model leaves sizes open</h3>
    <p class="quiet">Give each one size, or a range. If the model needs a step, such as multiples of 32, the compiler finds it.</p>
    ${dimensions.map(row)}
  </div>`;
}

// Presets, from the file that the compiler reads too (compiler/presets.py).
import { html, Notice } from "../ui.js";
import { boundsOf, openDimensions, shapesWith } from "./dimensions.js";
import { isLanguageModel } from "./language.js";
import { changed } from "./options.js";

const AUTO = { title: "Automatic", description: "Goes by the marks that exporters such as Ultralytics leave in the file.", options: { preset: "auto" } };

/** The presets to choose from. Each names itself among its options, so that the compiler chooses no other. */
export function offered(presets) {
  return { auto: AUTO, ...Object.fromEntries(Object.entries(presets).map(([name, preset]) => [name, { ...preset, options: { preset: name, ...preset.options } }])) };
}

function imageInput({ inputs }) {
  const [input] = inputs;
  if (inputs.length !== 1 || input.shape.length !== 4 || !input.dtype.startsWith("float")) return null;
  const layout = ["NCHW", "NHWC"].find((axes) => [1, 3].includes(input.shape[axes.indexOf("C")]));
  return layout ? { ...input, layout } : null;
}

/** The preset's options for this model, or null if it is for another kind of model. */
export function presetOptions(preset, summary) {
  if (!preset.open_side) return preset.options;
  const image = imageInput(summary);
  return image && { ...preset.options, input_layout: image.layout };
}

/** A preset's options under the user's `edits`. An image preset gives a size to each dimension that the user has not. */
export function withPreset(preset, summary, edits, schema) {
  const options = changed(presetOptions(preset, summary), edits);
  // The compiler would fill in again what the user has emptied.
  for (const name of Object.keys(preset.options)) options[name] ??= schema.properties[name].default;
  for (const dimension of preset.open_side ? openDimensions(summary) : []) {
    const [[, axis]] = dimension.places;
    if (boundsOf(dimension, options).length === 0) options.input_shapes = shapesWith(dimension, axis === 0 ? 1 : preset.open_side, options);
  }
  return options;
}

export const suggestedPreset = (summary) => (summary.quantised ? "quantised" : isLanguageModel(summary) ? "llm" : "auto");

/** Whether "auto" is likely to know an image model's scaling and sizes. The compiler has the last word. */
export const hasMarks = (summary) => imageInput(summary)?.name === "images";

export function Presets({ presets, summary, chosen, onChoose }) {
  return html`<div class="presets" role="radiogroup" aria-label="Preset">
    ${Object.entries(presets).map(([name, preset]) => {
      const unfit = summary && !presetOptions(preset, summary);
      return html`<label class="preset">
        <input type="radio" name="preset" checked=${name === chosen} disabled=${unfit} onChange=${() => onChoose(name)} />
        <strong>${preset.title}</strong>
        <span>${unfit ? "For models that take one float image." : preset.description}</span>
      </label>`;
    })}
  </div>
  ${chosen === "auto" && summary && imageInput(summary) && !hasMarks(summary) &&
  html`<${Notice}>Most files do not say how pixels were scaled in training, and a wrong scale ruins the answers. If you know this model's kind, choose it.<//>`}`;
}

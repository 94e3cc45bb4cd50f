// Presets, from the file that the command line reads too (service/starters/presets.py).
import { html } from "../ui.js";
import { boundsOf, openDimensions, shapesWith } from "./dimensions.js";
import { changed, same } from "./options.js";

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
export function withPreset(preset, summary, edits) {
  const options = changed(presetOptions(preset, summary), edits);
  for (const dimension of preset.open_side ? openDimensions(summary) : []) {
    const [[, axis]] = dimension.places;
    if (boundsOf(dimension, options).length === 0) options.input_shapes = shapesWith(dimension, axis === 0 ? 1 : preset.open_side, options);
  }
  return options;
}

/** Only what the model says of itself counts: a wrong guess at its normalisation would go unnoticed. */
export function suggestedPreset(summary) {
  if (summary.quantised) return "quantised";
  const ultralytics = imageInput(summary)?.name === "images" && summary.outputs[0]?.name === "output0";
  return ultralytics ? "yolo" : "custom";
}

/** The preset that a job's options began as: of those that they agree with, the one that sets the most. */
export function presetBehind(options, presets, summary) {
  const agreeing = Object.keys(presets)
    .map((name) => [name, Object.entries(presetOptions(presets[name], summary) ?? {})])
    .filter(([, values]) => values.length && values.every(([key, value]) => same(options[key], value)));
  return agreeing.sort(([, a], [, b]) => b.length - a.length)[0]?.[0] ?? "custom";
}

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
  </div>`;
}

// A model's open dimensions, as the three options that settle them: input_shapes, the ranges and the fixed sizes.
// The rules for names and batches are those of compiler/importers/shapes.py.
import { without } from "./options.js";

const UNNAMED = "-1";
const BATCH_NAME = /batch|^bs?$/i;

/**
 * One entry for each dimension that can be set by itself: {name, label, places: [[input, axis]], unnamed, isBatch}.
 * An unnamed one gets a name of ours, under which it can have a range of its own.
 */
export function openDimensions({ inputs }) {
  const names = inputs.flatMap(({ shape }) => shape);
  // One such as "past + sequence" follows from the others.
  const isFormula = (size) => /[-+*/(]/.test(size) && size.match(/\b[a-z_]\w*\b(?!\()/gi)?.every((name) => names.includes(name));
  const places = inputs.flatMap((input) => input.shape.flatMap((size, axis) => (typeof size === "string" && !isFormula(size) ? [[input, axis]] : [])));
  const stated = ([input, axis]) => input.shape[axis];
  const leads = ([input, axis]) => axis === 0 && input.shape.length > 1;
  const namesABatch = places.some((place) => BATCH_NAME.test(stated(place)));
  const byName = Map.groupBy(places, (place) => (stated(place) === UNNAMED ? `${place[0].name}_axis${place[1]}` : stated(place)));
  return [...byName].map(([name, found]) => {
    const [[input, axis]] = found;
    const unnamed = stated(found[0]) === UNNAMED;
    const isBatch = namesABatch && !unnamed ? BATCH_NAME.test(name) : found.some(leads);
    return { name, label: unnamed ? `${input.name}, axis ${axis}` : name, places: found, unnamed, isBatch };
  });
}

/** The number or the name that `options` give a dimension. */
export function givenAs({ places }, options) {
  const given = places.map(([input, axis]) => options.input_shapes?.[input.name]?.[axis]).find((size) => size !== undefined && String(size) !== UNNAMED);
  return given ?? places[0][0].shape[places[0][1]];
}

const own = (object, key) => (Object.hasOwn(object ?? {}, key) ? object[key] : null);

/** [], [size], [min, max] or [min, max, step]. */
export function boundsOf(dimension, options) {
  const given = givenAs(dimension, options);
  if (typeof given === "number") return [given];
  if (given === UNNAMED && dimension.isBatch) return [];
  const size = own(options.shape_bucket_fix_var_map, given);
  return size ? [size] : (own(options.shape_bucket_range_info, given) ?? []);
}

/** `options.input_shapes` with `size`, a number or a name, in each of a dimension's places. */
export function shapesWith({ places }, size, options) {
  const shapes = { ...options.input_shapes };
  for (const [input, axis] of places) {
    const old = own(shapes, input.name);
    shapes[input.name] = (old?.length === input.shape.length ? old : input.shape).with(axis, size);
  }
  return shapes;
}

/** The edits that give a dimension `bounds`, or make it `equalTo` another. Entries that no longer apply are dropped. */
export function settling(model, dimension, { bounds = [], equalTo }, edits) {
  const name = equalTo ?? (dimension.unnamed && bounds.length === 0 ? UNNAMED : dimension.name);
  const shapes = shapesWith(dimension, name, edits);
  const used = model.inputs.flatMap((input) => own(shapes, input.name) ?? input.shape);
  const entries = (old, value) => ({ ...without(old ?? {}, Object.keys(old ?? {}).filter((key) => key === dimension.name || !used.includes(key))), ...(value && { [name]: value }) });
  const asStated = model.inputs.filter((input) => String(own(shapes, input.name)) === String(input.shape)).map((input) => input.name);
  const changes = {
    input_shapes: without(shapes, asStated),
    shape_bucket_fix_var_map: entries(edits.shape_bucket_fix_var_map, bounds.length === 1 && bounds[0]),
    shape_bucket_range_info: entries(edits.shape_bucket_range_info, bounds.length > 1 && bounds),
  };
  return Object.fromEntries(Object.entries(changes).map(([option, value]) => [option, Object.keys(value).length ? value : null]));
}

// What two jobs were given that is not the same: files by their contents, and options by the values in force.
import { same } from "../compose/options.js";
import * as format from "../format.js";

const FILES = {
  model: ["model", (job) => job.model_name],
  calibration: ["calibration data", (job) => job.calibration_files > 0 && format.counted(job.calibration_files, "file")],
  evaluation: ["evaluation set", (job) => job.evaluation_files > 0 && format.counted(job.evaluation_files, "file")],
  scheme: ["quant scheme", (job) => job.has_quant_scheme && "given"],
};

function fileDifference(kind, jobs) {
  const [name, describe] = FILES[kind] ?? [kind, (job) => job.digests[kind] && "given"];
  const [digests, values] = [jobs.map((job) => job.digests[kind]), jobs.map((job) => describe(job) || "none")];
  if (values.every((value) => value === "none") || (digests[0] && digests[0] === digests[1])) return [];
  if (values[0] !== values[1]) return [{ name, values, isFile: true }];
  // A job from before the server kept digests has none.
  return [{ name, values: [values[0], `${values[1]}, ${digests.every(Boolean) ? "with other contents" : "not known to be the same"}`], isFile: true }];
}

/** Keys in order, since {a, b} and {b, a} are one value. */
const canonical = (value) => (value?.constructor === Object ? Object.entries(value).toSorted().map(([key, one]) => [key, canonical(one)]) : value);

/** [{name, values: one text for each of the two jobs, isFile}]. `schema` is that of the options. */
export function differences(jobs, schema) {
  const keysOf = (field) => jobs.flatMap((job) => Object.keys(job[field]));
  const files = [...new Set([...Object.keys(FILES), ...keysOf("digests")])].flatMap((kind) => fileDifference(kind, jobs));
  const options = [...new Set(keysOf("options"))].flatMap((name) => {
    const standard = schema.properties[name]?.default ?? null;
    const values = jobs.map((job) => job.options[name] ?? standard);
    const show = (value) => (value === null ? "not set" : format.setting(value) + (same(value, standard) ? " (default)" : ""));
    return same(...values.map(canonical)) ? [] : [{ name, values: values.map(show) }];
  });
  return [...files, ...options];
}

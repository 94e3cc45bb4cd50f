// Takes dropped files into a draft. Each goes where it belongs, whichever zone it was dropped on.
import { upload } from "../api.js";
import * as format from "../format.js";
import { advice, inFolderOrder, isLitter, isModel, isPhoto, isSample, unknownAmong, weightPaths, zipped } from "./files.js";
import { without } from "./options.js";

/** Options of these groups say nothing of one model, and so stay when it is changed. */
const FOR_ANY_MODEL = ["quantisation", "output"];

const lastPart = (path) => path.split("/").at(-1);

/** The changes that put `model` in the draft. What was set for the one before is set aside: it may ruin this one unnoticed. */
function replacingModel({ model: old, preset, edits, scheme, keptScheme }, model, schema) {
  // A normalisation that was typed first is not to be mixed with that of a preset which nobody chose.
  if (!old) return { model, preset: preset ?? (edits.mean || edits.std || edits.input_range ? "custom" : null) };
  if (old.sha256 === model.sha256) return { model };
  const specific = Object.keys(edits).filter((name) => name !== "target" && !FOR_ANY_MODEL.includes(schema.properties[name]?.group));
  const names = [...(preset ? ["its kind"] : []), ...specific, ...(scheme || keptScheme ? ["the quant scheme"] : [])];
  const setAside = names.length ? { from: old.name, names, values: { preset, edits, scheme, keptScheme } } : null;
  return { model, preset: null, edits: without(edits, specific), scheme: null, keptScheme: false, setAside };
}

/** The model in use stays until the new one has been read. */
async function sendModel(draft, parts, { limits, schema }) {
  const [{ file }] = parts;
  draft.state.reading?.stop.abort();
  const stop = new AbortController();
  const report = (changes) => draft.state.reading?.stop === stop && draft.update(changes);
  const onProgress = (progress) => report({ reading: { stop, progress } });
  draft.update({ reading: { stop, progress: 0 }, modelProblem: null });
  try {
    const whole = parts.length > 1 ? await zipped(parts, file.name) : file;
    if (whole.size > limits.max_upload_mb * 2 ** 20) throw new Error(`It is over this server's limit of ${limits.max_upload_mb} MB.`);
    const model = await upload("/v1/models", [["model", whole]], { signal: stop.signal, onProgress });
    report({ reading: null, ...replacingModel(draft.state, model, schema) });
  } catch (error) {
    report({ reading: null, modelProblem: stop.signal.aborted ? null : `${file.name}: ${error.message}` });
  }
}

/** Sends `model` with the files that hold its weights, or waits for them. Returns the `others` that it had no use for. */
async function takeModel(draft, model, others, server) {
  const paths = /\.onnx$/i.test(model.path) ? await weightPaths(model.file) : [];
  const weights = paths.map((path) => others.find(({ file }) => file.name === lastPart(path)));
  const missing = paths.filter((_, index) => !weights[index]);
  if (missing.length) {
    const modelProblem = `${model.file.name} keeps its weights in ${format.listed(missing)}. Drop or choose that too.`;
    draft.update({ incomplete: [model, ...weights.filter(Boolean)], modelProblem });
  } else {
    draft.update({ incomplete: null });
    sendModel(draft, [{ ...model, path: model.file.name }, ...weights.map(({ file }, index) => ({ file, path: paths[index] }))], server);
  }
  return others.filter((one) => !weights.includes(one));
}

async function takeSamples(draft, offered) {
  const samples = offered.filter(isSample);
  const unread = offered.filter((one) => !isSample(one));
  const fresh = await unknownAmong(samples, draft.state.files);
  const notes = [
    unread.length > 0 && `Left out ${format.counted(unread.length, "file")} of a kind that cannot be read as a sample, such as ${unread[0].file.name}.`,
    ...advice(unread),
    fresh.length < samples.length && `Left out ${format.counted(samples.length - fresh.length, "file")} that you had added already.`,
  ];
  draft.update({ files: [...draft.state.files, ...inFolderOrder(fresh)], notes: notes.filter(Boolean), forgotten: 0 });
}

/** `zone` is "model" or "samples". It decides only what a name leaves open: a zip, or a model with an odd ending. */
export async function takeFiles(draft, dropped, zone, server) {
  let files = dropped.filter((one) => !isLitter(one));
  const models = files.filter(isModel);
  if (models.length > 1) return draft.update({ modelProblem: `That is ${models.length} models: ${format.listed(models.map(({ path }) => path))}. Choose one.` });
  const isData = (one) => isPhoto(one) || /\.np[yz]$/i.test(one.path) || advice([one]).length > 0;
  const [waiting, ...itsWeights] = draft.state.incomplete ?? [];
  if (models.length) {
    files = await takeModel(draft, models[0], files.filter((one) => one !== models[0]), server);
  } else if (waiting && !files.every(isData)) {
    files = await takeModel(draft, waiting, [...itsWeights, ...files], server);
  } else if (zone === "model" && files.length === 1 && !isData(files[0])) {
    return sendModel(draft, files, server);
  }
  if (files.length) await takeSamples(draft, files);
}

// Takes dropped files into a draft. Each goes where it belongs, whichever zone it was dropped on.
import { upload } from "../api.js";
import * as format from "../format.js";
import * as kinds from "./files.js";
import { without } from "./options.js";

/** Options of these groups say nothing of one model, and so stay when it is changed. */
const FOR_ANY_MODEL = ["quantisation", "output"];

const lastPart = (path) => path.split("/").at(-1);

/** The changes that put `model` in the draft. What was set for the one before is set aside: it may ruin this one unnoticed. */
function replacingModel({ model: old, preset, edits, scheme, keptScheme, tokenizer }, model, schema) {
  if (!old || old.sha256 === model.sha256) return { model };
  const specific = Object.keys(edits).filter((name) => name !== "target" && !FOR_ANY_MODEL.includes(schema.properties[name]?.group));
  const names = [...(preset ? ["its kind"] : []), ...specific, ...(scheme || keptScheme ? ["the quant scheme"] : []), ...(tokenizer.length ? ["the tokenizer"] : [])];
  const setAside = names.length ? { from: old.name, names, values: { preset, edits, scheme, keptScheme, tokenizer } } : null;
  return { model, preset: null, edits: without(edits, specific), scheme: null, keptScheme: false, tokenizer: [], setAside };
}

/** The model in use stays until the new one has been read. */
async function sendModel(draft, parts, tokenizer, { limits, schema }) {
  const [{ file }] = parts;
  draft.state.reading?.stop.abort();
  const stop = new AbortController();
  const report = (changes) => draft.state.reading?.stop === stop && draft.update(changes);
  const onProgress = (progress) => report({ reading: { stop, progress } });
  draft.update({ reading: { stop, progress: 0 }, modelProblem: null, incomplete: null });
  try {
    const whole = parts.length > 1 ? await kinds.zipped(parts, file.name) : file;
    if (whole.size > limits.max_upload_mb * 2 ** 20) throw new Error(`It is over this server's limit of ${limits.max_upload_mb} MB.`);
    const model = await upload("/v1/models", [["model", whole]], { signal: stop.signal, onProgress });
    report({ reading: null, ...replacingModel(draft.state, model, schema), ...(tokenizer.length > 0 && { tokenizer }) });
  } catch (error) {
    report({ reading: null, modelProblem: stop.signal.aborted ? null : `${file.name}: ${error.message}` });
  }
}

/** Sends `model` with the files that hold its weights, or waits for them. Returns the `others` that it had no use for. */
async function takeModel(draft, { model, tokenizer }, others, server) {
  const paths = /\.onnx$/i.test(model.path) ? await kinds.weightPaths(model.file) : [];
  const weights = paths.map((path) => others.find(({ file }) => file.name === lastPart(path)));
  const missing = paths.filter((_, index) => !weights[index]);
  if (missing.length) {
    const modelProblem = `${model.file.name} keeps its weights in ${format.listed(missing)}. Drop or choose that too.`;
    draft.update({ incomplete: { model, weights: weights.filter(Boolean), tokenizer }, modelProblem });
  } else {
    sendModel(draft, [{ ...model, path: model.file.name }, ...weights.map(({ file }, index) => ({ file, path: paths[index] }))], tokenizer, server);
  }
  return others.filter((one) => !weights.includes(one));
}

function leftOut(unread, repeated) {
  const notes = [
    unread.length > 0 && `Left out ${format.counted(unread.length, "file")} of a kind that cannot be used here, such as ${unread[0].file.name}.`,
    ...kinds.advice(unread),
    repeated > 0 && `Left out ${format.counted(repeated, "file")} that you had added already.`,
  ];
  return notes.filter(Boolean);
}

async function takeSamples(draft, offered) {
  // Beside photos, a text file holds labels or notes.
  const isWanted = offered.some(kinds.isSample) ? kinds.isSample : kinds.isText;
  const samples = offered.filter(isWanted);
  const fresh = await kinds.unknownAmong(samples, [...draft.state.keptFiles, ...draft.state.files]);
  const notes = leftOut(offered.filter((one) => !isWanted(one)), samples.length - fresh.length);
  draft.update({ files: [...draft.state.files, ...kinds.inFolderOrder(fresh)], notes, forgotten: 0 });
}

/** A set is one whole, as its folders are its labels, so a new one replaces the old. */
async function takeEvaluation(draft, offered, evaluationOrigin = null) {
  const isWanted = (one) => kinds.isSample(one) || kinds.isLabel(one) || kinds.isText(one);
  const files = kinds.inFolderOrder(offered.filter(isWanted));
  // Texts that lie in no folder of labels are for a language model.
  const samples = files.filter(files.some(kinds.isSample) ? kinds.isSample : (one) => kinds.isText(one) && !/(^|\/)labels\//i.test(one.path));
  const notes = leftOut(offered.filter((one) => !isWanted(one)));
  if (samples.length === 0) return draft.update({ evaluationNotes: [...notes, "That holds no photos. Choose the data set's whole folder, or a zip of it."] });
  const seen = samples.length - (await kinds.unknownAmong(samples, [...draft.state.keptFiles, ...draft.state.files])).length;
  if (seen) notes.push(`${seen} of these are calibration files too, which flatters the score.`);
  draft.update({ evaluation: files, keptEvaluation: 0, evaluationOrigin, evaluationNotes: notes, forgotten: 0 });
}

async function takeData(draft, files, zone) {
  const parts = kinds.splits(files);
  if (zone === "evaluation") return takeEvaluation(draft, parts?.validation ?? files);
  if (!parts) return takeSamples(draft, files);
  await takeSamples(draft, parts.training);
  const { evaluation, keptEvaluation } = draft.state;
  if (!evaluation.length && !keptEvaluation) await takeEvaluation(draft, parts.validation, "from your data set's validation part");
}

/** `zone` is "model", "samples" or "evaluation". It decides only what a name leaves open: a photo, a zip, or a model with an odd ending. */
export async function takeFiles(draft, dropped, zone, server) {
  let files = dropped.filter((one) => !kinds.isLitter(one));
  const models = files.filter(kinds.isModel);
  if (models.length > 1) return draft.update({ modelProblem: `That is ${models.length} models: ${format.listed(models.map(({ path }) => path))}. Choose one.` });
  // The rest of an export's folder, such as merges.txt, is no calibration text.
  const tokenizer = files.some(kinds.isTokenizer) ? files.filter(kinds.goesWithTokenizer) : [];
  files = files.filter((one) => !tokenizer.includes(one) && !(tokenizer.length && kinds.isOfExport(one)));
  if (tokenizer.length && !models.length) draft.update({ tokenizer });
  const isData = (one) => kinds.isPhoto(one) || kinds.isText(one) || /\.(np[yz]|wav)$/i.test(one.path) || kinds.advice([one]).length > 0;
  const { model: waiting, weights, tokenizer: itsTokenizer } = draft.state.incomplete ?? {};
  if (models.length) {
    files = await takeModel(draft, { model: models[0], tokenizer }, files.filter((one) => one !== models[0]), server);
  } else if (waiting && !files.every(isData)) {
    files = await takeModel(draft, { model: waiting, tokenizer: itsTokenizer }, [...weights, ...files], server);
  } else if (zone === "model" && files.length === 1 && !isData(files[0])) {
    return sendModel(draft, files, [], server);
  }
  if (files.length) await takeData(draft, files, zone);
}

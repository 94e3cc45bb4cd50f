// What a dropped file is, whether it is there already, and which others must travel with it.
import { downloadZip } from "../../vendor/client-zip.js";

const named = (pattern) => ({ path }) => pattern.test(path);
export const isLitter = named(/(^|\/)(\.|(__macosx|thumbs\.db|desktop\.ini)(\/|$))/i);
export const isModel = named(/\.(onnx|tflite)$/i);
export const isViewable = named(/\.(jpe?g|jpe|jfif|png|bmp|webp|gif)$/i);
export const isPhoto = (one) => isViewable(one) || named(/\.(tiff?|p[gnp]m)$/i)(one);
export const isSample = (one) => isPhoto(one) || named(/\.(np[yz]|bin|raw|wav|zip)$/i)(one);
export const isText = named(/\.(txt|md)$/i);
export const isLabel = named(/\.(txt|ya?ml)$/i);
export const isTokenizer = named(/(^|\/)tokenizer\.json$/i);
export const goesWithTokenizer = named(/(^|\/)(tokenizer|config|generation_config)\.json$/i);
export const isOfExport = named(/\.(json|jinja|model)$|(^|\/)(merges\.txt|vocab\.txt|readme\.md)$/i);

/** The training and the validation part of a data set that has both, or null. Files in neither, as a data.yaml, go with the second. */
export function splits(files) {
  const isTraining = named(/\/train\d*\//i);
  const hasBoth = files.some(isTraining) && files.some(named(/\/(val\d*|valid|validation|test)\//i));
  return hasBoth ? { training: files.filter((one) => isTraining(one) && isSample(one)), validation: files.filter((one) => !isTraining(one)) } : null;
}

export const spread = (items, count) => Array.from({ length: Math.min(count, items.length) }, (_, index) => items[Math.floor((index * items.length) / Math.min(count, items.length))]);

const ADVICE = [
  [/\.(hei[cf]|avif|jxl|dng|cr[23]|nef|arw)$/i, "Export such photos as JPEG or PNG first. An iPhone takes JPEGs under Settings, Camera, Formats, Most Compatible."],
  [/\.(mp4|mov|avi|mkv|webm)$/i, "Save some frames of a video as JPEG or PNG first."],
  [/\.(mp3|m4a|flac|ogg|opus|aac)$/i, "Convert sound to WAV first."],
  [/\.(rar|7z|tar|t?gz|xz|bz2)$/i, "Unpack an archive first, or use a zip."],
];
/** What to do about those of `files` that could be made into samples. */
export const advice = (files) => ADVICE.filter(([pattern]) => files.some(named(pattern))).map(([, text]) => text);

export const totalSize = (files) => files.reduce((sum, { file }) => sum + file.size, 0);

/** As the command line reads a folder, so that both give the same kmodel. */
export function inFolderOrder(files) {
  const key = ({ path }) => path.replaceAll("/", "\0");
  return files.toSorted((a, b) => (key(a) > key(b)) - (key(a) < key(b)));
}

async function sameBytes(...files) {
  const [a, b] = await Promise.all(files.map(async (file) => new Uint8Array(await file.arrayBuffer())));
  return a.every((byte, index) => byte === b[index]);
}

/** Those of `offered` that are not among `known`. A camera numbers every folder from 1, so names and sizes do not tell. */
export async function unknownAmong(offered, known) {
  const label = ({ file }) => `${file.size} ${file.name}`;
  const alike = Map.groupBy(known, label);
  const fresh = [];
  for (const one of offered) {
    const matches = await Promise.all((alike.get(label(one)) ?? []).map(({ file }) => sameBytes(file, one.file)));
    if (!matches.includes(true)) fresh.push(one);
  }
  return fresh;
}

/** The same files give the same bytes, so that the server knows what it has compiled before. */
export async function zipped(files, name) {
  const members = files.map(({ file, path }) => ({ input: file, name: path, lastModified: new Date(2000, 0) }));
  return new File([await downloadZip(members).blob()], name);
}

/** The paths at which an ONNX file keeps its weights. Each is stored as "location", a tag, a length and the path. */
export async function weightPaths(file) {
  const [CHUNK, OVERLAP, KEY] = [1 << 24, 256, "\n\blocation\x12"];
  const paths = new Set();
  for (let start = 0; start < file.size; start += CHUNK) {
    const bytes = new Uint8Array(await file.slice(start, start + CHUNK + OVERLAP).arrayBuffer());
    const text = new TextDecoder("latin1").decode(bytes);
    for (let at = text.indexOf(KEY); at >= 0 && at < CHUNK; at = text.indexOf(KEY, at + 1)) {
      const length = at + KEY.length;
      if (bytes[length] < 128) paths.add(new TextDecoder().decode(bytes.subarray(length + 1, length + 1 + bytes[length])).replaceAll("\\", "/"));
    }
  }
  return [...paths];
}

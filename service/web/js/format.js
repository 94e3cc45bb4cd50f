// Figures and names as people read them.
const figures = (value, digits) => value.toLocaleString("en", { maximumSignificantDigits: digits });

export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${figures(count / 1000 ** power, 3)} ${["B", "kB", "MB", "GB"][power]}`;
}

export const milliseconds = (value) => `${figures(value, 3)} ms`;
export const seconds = (value) => `${value.toFixed(value < 10 ? 2 : 0)} s`;
export const percent = (fraction) => (fraction == null ? null : `${figures(100 * fraction, 2)}%`);
// Rounded down, so that only an exact result reads as 1.
export const cosine = (value) => (value == null ? null : (Math.floor(value * 1e4 + 1e-6) / 1e4).toFixed(4));
export const rate = (value) => figures(value, 2);
export const whole = (value) => Math.round(value).toLocaleString("en");
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const moment = (text) => new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Exporters put what tells names apart at the end. */
export const tail = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);

export const mentions = (text, query) => text.toLowerCase().includes(query.trim().toLowerCase());

/** TFLite's converter names a fused tensor "its own;others;…", and the others may be of quite another layer. */
export const ownName = (name) => name.replace(/(?<=.);.*/s, ";…");
/** The same for each name that a sentence quotes. */
export const withOwnNames = (text) => text.replace(/"([^"]*)"/g, (_, name) => `"${ownName(name)}"`);

export const sizes = (byName) => Object.entries(byName).map(([name, size]) => `${name} = ${size}`).join(", ");
export const listed = (names) => (names.length > 6 ? `${names.slice(0, 5).join(", ")} and ${names.length - 5} more` : names.join(", "));

/** An option's value. */
export const setting = (value) => (typeof value === "string" && value ? value : JSON.stringify(value));
/** A score from 0 to 1, in which a tenth of a point counts. */
export const share = (value) => `${(100 * value).toFixed(1)}%`;

// Reads an option's value as people type or paste it: as JSON, as Python, or bare. Each reader throws a plain sentence.

function number(text) {
  // A fraction, as in 1/255.
  const [top, bottom = "1", more] = text.replace("−", "-").split("/");
  const value = Number(top) / Number(bottom);
  if (top.trim() === "" || more !== undefined || !Number.isFinite(value)) throw new Error(`“${text.trim()}” is not a number.`);
  return value;
}

function integer(text) {
  if (!Number.isInteger(number(text))) throw new Error(`“${text.trim()}” is not a whole number.`);
  return number(text);
}

const string = (text) => text.trim().replace(/^["'“‘](.*)["'”’]$/, "$1");

/** Commas part the items if there are any, so that "0,4 0,5" is refused and not misread. Else spaces do, or the x of 1x3x8x8. */
function list(text, type) {
  const inner = text.trim().replace(/^(?:[\w.]*\s*\(\s*\[(.*)\]\s*\)|\[(.*)\]|\((.*)\)),?$/s, "$1$2$3");
  const items = inner.split(inner.includes(",") || type === "string" ? "," : /[\s;x×]+/);
  return items.filter((item) => item.trim()).map(FORMS[type].read);
}

const PYTHON = { "(": "[", ")": "]", True: "true", False: "false", None: "null" };

function object(text, example) {
  const asJson = (token) => PYTHON[token] ?? (token[0] === "," ? "" : token[0] === '"' ? token : JSON.stringify(string(token)));
  const json = text.replace(/"(?:\\.|[^"\\])*"|'[^']*'|“[^”]*”|[()]|\b(?:True|False|None)\b|,(?=\s*[\])}])/g, asJson);
  try {
    const value = JSON.parse(json);
    if (Object.getPrototypeOf(value) === Object.prototype) return value;
  } catch {
    // The browser's own message speaks of tokens and positions.
  }
  throw new Error(`Write names and values in braces, such as ${example}.`);
}

const FORMS = {
  string: { read: string, show: String },
  number: { read: number, show: String },
  integer: { read: integer, show: String },
};
const EXAMPLES = { array: "[1, 64]", integer: "64", string: '"text"' };

/** {read, show, hint} for an option with this JSON schema. */
export function textForm(schema) {
  const { type, items, additionalProperties: entry } = schema.anyOf?.[0] ?? schema;
  if (type === "array" && FORMS[items.type]) {
    return { read: (text) => list(text, items.type), show: (values) => values.join(", "), hint: "separated by commas" };
  }
  const hint = `{"name": ${EXAMPLES[entry?.type] ?? '{"mean": [0.5]}'}}`;
  return FORMS[type] ?? { read: (text) => object(text, hint), show: JSON.stringify, hint };
}

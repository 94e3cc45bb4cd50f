// What a pass changed. Each line of a graph's text makes one named tensor, so lines are paired by name and not by place.

const LABEL = /^%"(?:\\.|[^"\\])*"\S*|^\S*/;

function byLabel(text) {
  return new Map(text.trimEnd().split("\n").map((line) => [line.match(LABEL)[0], line]));
}

/** [{before, after}] in the new text's order. One of the two is missing for a tensor that came or went. */
export function changes(oldText, newText) {
  const [old, now] = [oldText, newText].map(byLabel);
  // A line that went is shown before the next one that stayed.
  const goneBefore = new Map();
  const gone = [];
  for (const [label, before] of old) {
    if (now.has(label)) goneBefore.set(label, gone.splice(0));
    else gone.push({ before });
  }
  const paired = [...now].flatMap(([label, after]) => [...(goneBefore.get(label) ?? []), { before: old.get(label), after }]);
  return [...paired, ...gone].filter(({ before, after }) => before !== after);
}

/** [[text, is it absent from `other`]], word by word. */
export function marked(line, other = line) {
  const words = (text) => text.split(/([ ,()[\]=]+)/);
  const known = new Set(words(other));
  return words(line).map((word, index) => [word, index % 2 === 0 && !known.has(word)]);
}

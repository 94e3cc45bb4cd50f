// One photo twice: with the float model's answer, and with the kmodel's. What only one of them sees is marked.
import * as format from "../format.js";
import { html } from "../ui.js";

// By class number, as the masks are painted (compiler/evaluation/examples.py).
const COLOURS = ["e6194b", "3cb44b", "ffe119", "4363d8", "f58231", "911eb4", "42d4f4", "f032e6", "bfef45", "469990"];
const DARK = ["e6194b", "4363d8", "911eb4"];
const SAME_PLACE = 0.5;
/** Objects are shown from a score of 0.25, so one just above that may well lie just below it on the other side. */
const BORDERLINE = 0.35;
const SEEN = 0.5;
// Pairs of COCO's 17 keypoints.
const LIMBS = [[0, 1], [0, 2], [1, 3], [2, 4], [5, 6], [5, 7], [7, 9], [6, 8], [8, 10], [5, 11], [6, 12], [11, 12], [11, 13], [13, 15], [12, 14], [14, 16]];

const at = (share) => `${100 * share}%`;
const points = (score) => `${Math.round(100 * score)}%`;

function paint({ class_number: number }) {
  const colour = COLOURS.at(number % COLOURS.length);
  return { "--key": `#${colour}`, "--on-key": DARK.includes(colour) ? "#fff" : "#000" };
}

function overlap(a, b) {
  const area = ([left, top, right, bottom]) => Math.max(right - left, 0) * Math.max(bottom - top, 0);
  const shared = area(a.map((side, index) => (index < 2 ? Math.max : Math.min)(side, b[index])));
  return shared / (area(a) + area(b) - shared || 1);
}

/** For each of two answers, the objects that the other lacks. Best first, each takes the free twin that it overlaps most. */
function withoutTwins(first, second) {
  const free = new Set(second);
  const alone = first.filter((one) => {
    const near = [...free].filter((other) => other.class_number === one.class_number && overlap(one.box, other.box) >= SAME_PLACE);
    return !free.delete(near.sort((a, b) => overlap(one.box, b.box) - overlap(one.box, a.box))[0]);
  });
  return [alone, [...free]];
}

function Shape({ one: { box, corners, keypoints }, style, alone }) {
  const line = ([x1, y1], [x2, y2]) => html`<line x1=${at(x1)} y1=${at(y1)} x2=${at(x2)} y2=${at(y2)} />`;
  const limbs = keypoints?.length === 17 ? LIMBS.map((ends) => ends.map((end) => keypoints[end])) : [];
  return html`<g class=${alone ? "alone" : null} style=${style}>
    ${corners
      ? corners.map((corner, index) => line(corner, corners.at(index - 1)))
      : html`<rect x=${at(box[0])} y=${at(box[1])} width=${at(Math.max(box[2] - box[0], 0))} height=${at(Math.max(box[3] - box[1], 0))} />`}
    ${limbs.filter((ends) => ends.every((end) => end[2] >= SEEN)).map((ends) => line(...ends))}
    ${keypoints?.filter((point) => point[2] >= SEEN).map(([x, y]) => html`<circle cx=${at(x)} cy=${at(y)} r="3" />`)}
  </g>`;
}

function Tag({ one, alone, scored }) {
  const [left, top] = one.box;
  const place = { top: at(top), ...(left < 0.7 ? { left: at(left) } : { right: at(1 - one.box[2]) }) };
  return html`<span class="tag ${top > 0.08 && "above"} ${alone && "alone"}" style=${{ ...paint(one), ...place }}>${one.name}${scored && ` ${points(one.score)}`}</span>`;
}

function Side({ title, photo, answer: { found, mask }, alone = [], scored = true }) {
  const objects = found.filter((one) => one.box).toReversed();
  const classes = found.filter((one) => !one.box);
  const said = found.map((one) => one.name).join(", ") || "nothing";
  return html`<figure aria-label=${title}>
    <figcaption>${title}${alone.length > 0 && html` <span>(dashed: only here)</span>`}</figcaption>
    ${photo &&
    html`<div class="mount">
      <div class="photo" role="img" aria-label="${title}: ${said}">
        <img src=${photo} alt="" />${mask && html`<img class="mask" src=${mask} alt="" />`}
        <svg>${objects.map((one) => html`<${Shape} one=${one} style=${paint(one)} alone=${alone.includes(one)} />`)}</svg>
        ${objects.map((one) => html`<${Tag} one=${one} alone=${alone.includes(one)} scored=${scored} />`)}
      </div>
    </div>`}
    ${classes.length > 0 &&
    html`<ol class="classes">
      ${classes.map((one) => html`<li style=${{ "--share": at(one.score), ...(mask && paint(one)) }}><span>${one.name}</span> <span>${scored && points(one.score)}</span></li>`)}
    </ol>`}
  </figure>`;
}

/** {text, tone} on how the two answers differ, and the objects that are `alone` in each. */
function compared({ float, kmodel, distance }) {
  if (!float) return { text: `The outputs differ by ${format.percent(distance)}.` };
  const all = [...float.found, ...kmodel.found];
  if (all.length === 0) return { text: "Neither finds anything." };
  if (!all[0].box) {
    if (float.mask) return { text: `${format.percent(distance)} of the pixels get another class.` };
    const [ours, theirs] = [kmodel, float].map(({ found }) => found[0] ?? {});
    return ours.class_number === theirs.class_number ? { text: "The same first choice.", tone: "good" } : { text: `Your model says “${theirs.name}”, but the kmodel says “${ours.name}”.`, tone: "warn" };
  }
  const alone = withoutTwins(float.found, kmodel.found);
  const told = (verb, found) => found.length > 0 && `${verb} ${format.listed(found.map((one) => `${one.name} (${points(one.score)})`))}`;
  const changes = [told("misses", alone[0]), told("adds", alone[1])].filter(Boolean);
  if (changes.length === 0) return { text: `Both find the same ${float.found.length > 1 ? `${float.found.length} objects` : "object"}.`, tone: "good", alone };
  const isSlight = alone.flat().every(({ score }) => score < BORDERLINE);
  return { text: `The kmodel ${changes.join(", and ")}.${isSlight ? " Only weak guesses differ." : ""}`, tone: isSlight ? null : "warn", alone };
}

export function Pair({ example, withLabels, children }) {
  const { name, photo, float, kmodel, labels } = example;
  const { text, tone, alone = [] } = compared(example);
  return html`<article class="card answer" aria-label=${name}>
    <header><p class=${tone}>${text}</p><span class="toolbar"><code class="quiet" title=${name}>${format.tail(name, 40)}</code>${children}</span></header>
    <div class="sides">
      ${float
        ? html`<${Side} title="Your model" photo=${photo} answer=${float} alone=${alone[0]} /><${Side} title="The kmodel" photo=${photo} answer=${kmodel} alone=${alone[1]} />`
        : photo && html`<div class="mount"><div class="photo"><img src=${photo} alt=${name} /></div></div>`}
      ${withLabels && labels && html`<${Side} title="Your labels" photo=${photo} answer=${labels} scored=${false} />`}
    </div>
  </article>`;
}

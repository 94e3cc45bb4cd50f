// Templates, hooks and the small elements that every view uses. Templates never parse their values as HTML.
import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";
import { useEffect, useMemo, useState } from "../vendor/preact-hooks.js";
import * as format from "./format.js";

export { useEffect, useMemo, useRef, useState } from "../vendor/preact-hooks.js";
export const html = htm.bind(h);

export function Notice({ tone, title, children }) {
  return html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "note"}>
    ${title && html`<strong>${title}</strong>`}
    <div>${children}</div>
  </div>`;
}

export const Badge = ({ kind, children }) => html`<span class="badge ${kind}">${children ?? kind}</span>`;

/** A button for work that takes time and may fail: it waits for `run()`, and shows why if it fails. */
export function Action({ run, children, ...attributes }) {
  const [{ busy, error }, setState] = useState({});
  const click = async () => {
    if (busy) return;
    setState({ busy: true });
    try {
      await run();
      setState({});
    } catch (error) {
      setState({ error });
    }
  };
  return html`<button type="button" aria-busy=${Boolean(busy)} onClick=${click} ...${attributes}>${children}</button>
    ${error && html`<span class="complaint" role="alert">${error.message}</span>`}`;
}

/** The first `step` items, and a button that shows more: a long list is never drawn whole unasked. */
export function useSome(items, step) {
  const [count, setCount] = useState(step);
  const left = items.length - count;
  const more = html`<button type="button" class="more" onClick=${() => setCount(count * 4)}>
    Show more (${left.toLocaleString("en")} left)
  </button>`;
  return [items.slice(0, count), left > 0 && more];
}

/** `columns` is {heading: item => cell}; those named in `numeric` are aligned right. */
export function Table({ label, columns, items, rows = 100, numeric = [], heading = (name) => name }) {
  const [shown, more] = useSome(items, rows);
  const cells = Object.entries(columns).map(([name, cell]) => [name, cell, numeric.includes(name) ? "number" : null]);
  return html`<div class="scroll" tabindex="0" role="region" aria-label=${label}>
      <table>
        <thead>
          <tr>${cells.map(([name, , align]) => html`<th scope="col" class=${align}>${heading(name)}</th>`)}</tr>
        </thead>
        <tbody>
          ${shown.map((item) => html`<tr>${cells.map(([name, cell, align]) => html`<td class=${align} data-column=${name}>${cell(item)}</td>`)}</tr>`)}
        </tbody>
      </table>
    </div>
    ${more}`;
}

/** {term: value} as a list, without the terms that have no value. */
export function Facts({ of }) {
  const known = Object.entries(of).filter(([, value]) => value != null && value !== false);
  return html`<dl class="facts">${known.map(([term, value]) => html`<dt>${term}</dt><dd>${value}</dd>`)}</dl>`;
}

function Ports({ ports }) {
  const [shown, more] = useSome(ports, 5);
  // A size that follows from an open one can be a formula of many lines.
  const size = (one) => (one === "-1" || /\(.{20}/.test(one) ? "?" : one);
  const port = ({ name, dtype, shape }) => html`<div><code title=${name}>${format.ownName(name)}</code> <span class="quiet">${dtype} ${shape.map(size).join(" × ")}</span></div>`;
  return [shown.map(port), more];
}

export function Signature({ inputs, outputs, more }) {
  return html`<${Facts} of=${{ Takes: html`<${Ports} ports=${inputs} />`, Gives: html`<${Ports} ports=${outputs} />`, ...more }} />`;
}

export function Search({ label, value, onChange }) {
  return html`<input type="search" aria-label=${label} placeholder=${label} value=${value} onInput=${(event) => onChange(event.target.value)} />`;
}

export function Toggle({ checked, onChange, children }) {
  return html`<label class="toggle">
    <input type="checkbox" checked=${checked} onChange=${(event) => onChange(event.target.checked)} /> ${children}
  </label>`;
}

/** A user's name, which breaks into lines between its words. */
export const Name = ({ name }) => format.ownName(name).split(/(?<=\/)|(?=[_.][a-z])/i).map((word) => html`${word}<wbr />`);

export const LayerLink = ({ name, onPick }) =>
  html`<button type="button" class="link" title=${name} onClick=${() => onPick(name)}><${Name} name=${name} /></button>`;

/** `choices` is {value: label}. */
export function Select({ label, choices, value, onChange }) {
  return html`<select aria-label=${label} value=${value} onChange=${(event) => onChange(event.target.value)}>
    ${Object.entries(choices).map(([choice, text]) => html`<option value=${choice}>${text}</option>`)}
  </select>`;
}

/** `links` is {address: label}. */
export function Tabs({ label, links, current }) {
  return html`<nav class="tabs" aria-label=${label}>
    ${Object.entries(links).map(([href, text]) => html`<a href=${href} aria-current=${href === current ? "page" : null}>${text}</a>`)}
  </nav>`;
}

export function useTitle(title) {
  useEffect(() => void (document.title = `${title} · kpuforge`), [title]);
}

/** An address for `blob`, for as long as the view shows it. */
export function useObjectUrl(blob) {
  const url = useMemo(() => blob && URL.createObjectURL(blob), [blob]);
  useEffect(() => () => url && URL.revokeObjectURL(url), [url]);
  return url;
}

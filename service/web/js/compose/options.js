// The options form, made from the options' JSON schema.
import { html, useState } from "../ui.js";
import { textForm } from "./typing.js";

const GROUPS = ["model", "preprocess", "quantisation", "shapes", "output"];
export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
export const without = (object, names) => Object.fromEntries(Object.entries(object).filter(([name]) => !names.includes(name)));

/** The text of a field for `value`. What is being typed stands until the value is changed from outside, by a preset or a fix. */
export function useTyped(value, show, read, onChange) {
  const [typed, setTyped] = useState(null);
  const type = (text) => {
    try {
      const next = read(text);
      setTyped({ text, value: next });
      onChange(next);
    } catch (error) {
      setTyped({ text, value, problem: error.message });
    }
  };
  return { ...(typed && same(typed.value, value) ? typed : { text: show(value) }), type };
}

export function TextInput({ schema, value = null, onChange, ...attributes }) {
  const form = textForm(schema);
  const current = useTyped(value, (given) => (given === null ? "" : form.show(given)), (text) => (text.trim() ? form.read(text) : null), onChange);
  const hint = ["string", "number"].includes(typeof schema.default) ? String(schema.default) : form.hint;
  return html`<input
      value=${current.text}
      placeholder=${hint}
      spellcheck=${false}
      aria-invalid=${Boolean(current.problem)}
      ref=${(element) => void element?.setCustomValidity(current.problem ?? "")}
      onInput=${(event) => current.type(event.target.value)}
      ...${attributes}
    />
    ${current.problem && html`<span class="complaint">${current.problem}</span>`}`;
}

function Field({ name, schema, value, onChange }) {
  const link = { id: `option-${name}`, "aria-describedby": `about-${name}` };
  const effective = value ?? schema.default;
  const label = html`<label for=${link.id}><code>${name}</code></label>`;
  const choose = (next) => onChange(next === schema.default ? null : next);
  let control = html`${label}<${TextInput} schema=${schema} value=${value} onChange=${onChange} ...${link} />`;
  if (schema.type === "boolean") {
    control = html`<span class="toggle">
      <input type="checkbox" checked=${effective} onChange=${(event) => choose(event.target.checked)} ...${link} />${label}
    </span>`;
  } else if (schema.enum) {
    control = html`${label}<select value=${effective} onChange=${(event) => choose(event.target.value)} ...${link}>
        ${schema.enum.map((choice) => html`<option value=${choice}>${choice}</option>`)}
      </select>`;
  }
  return html`<div class="field ${value !== undefined && "changed"}">${control}<small id="about-${name}">${schema.description}</small></div>`;
}

/** `options` with `changes` made; null resets an option, as in an error's `fix`. */
export function changed(options, changes) {
  return Object.fromEntries(Object.entries({ ...options, ...changes }).filter(([, value]) => value !== null));
}

/** Those of `options` that neither the preset's values nor the defaults would give. */
export function editsIn(options, ofPreset, schema) {
  return Object.fromEntries(Object.entries(options).filter(([name, value]) => !same(value, ofPreset[name] ?? schema.properties[name]?.default ?? null)));
}

export function OptionsForm({ schema, options, onChange }) {
  const fields = Map.groupBy(Object.entries(without(schema.properties, ["preset"])), ([, field]) => field.group);
  // The switch that a group is named after governs the rest, so it comes first.
  for (const [group, members] of fields) members.sort(([a], [b]) => (b === group) - (a === group));
  return [...new Set([...GROUPS, ...fields.keys()])].map(
    (group) => html`<fieldset>
      <legend>${group}</legend>
      ${fields.get(group)?.map(
        ([name, field]) => html`<${Field} name=${name} schema=${field} value=${options[name]} onChange=${(value) => onChange({ [name]: value })} />`,
      )}
    </fieldset>`,
  );
}

export function OptionChips({ options }) {
  const show = (value) => (value === null ? "default" : JSON.stringify(value));
  return html`<div class="chips">${Object.entries(options).map(([name, value]) => html`<code>${name} = ${show(value)}</code>`)}</div>`;
}

// What only a language model needs: its tokenizer, and the length of its context.
import { html, Notice } from "../ui.js";
import { FileButton } from "./drop.js";
import { TextInput } from "./options.js";

/** Exports name a decoder's cache so. */
export const isLanguageModel = ({ inputs }) => inputs.some(({ name }) => name.startsWith("past"));

export function LanguageNeeds({ draft: { tokenizer, kept }, options, onFiles, onEdit }) {
  const choose = html`<${FileButton} onFiles=${onFiles} accept=".json" multiple>${tokenizer.length ? "Change the tokenizer" : "Choose tokenizer.json"}<//>`;
  return html`${tokenizer.length || kept
      ? html`<div class="heading"><span>Tokenizer: ${tokenizer.length ? html`<code>tokenizer.json</code>` : "the earlier job's"}</span>${choose}</div>`
      : html`<${Notice} tone="warn">It needs the tokenizer.json that came with it, unless that is in its zip.<div>${choose}</div><//>`}
    <label class="toggle size">
      It remembers
      <${TextInput} schema=${{ type: "integer" }} required aria-label="Context length" value=${options.context_length} onChange=${(tokens) => onEdit({ context_length: tokens })} />
      tokens
    </label>`;
}

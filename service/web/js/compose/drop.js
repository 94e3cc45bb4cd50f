// A place to drop or choose files and folders.
import { html, useState } from "../ui.js";

async function filesUnder(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const children = [];
  // A reader gives a long folder in batches, and ends with an empty one.
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) children.push(...batch);
  return (await Promise.all(children.map(filesUnder))).flat();
}

async function droppedFiles({ items }) {
  const found = [...items]
    .filter((item) => item.kind === "file")
    .map((item) => (item.webkitGetAsEntry()?.isDirectory ? filesUnder(item.webkitGetAsEntry()) : [item.getAsFile()]));
  return (await Promise.all(found)).flat();
}

export function FileButton({ onFiles, children, ...attributes }) {
  const change = ({ target }) => {
    if (target.files.length) onFiles([...target.files]);
    target.value = "";
  };
  return html`<label class="button">${children}<input type="file" class="unseen" onChange=${change} ...${attributes} /></label>`;
}

export function DropZone({ onFiles, filled, children }) {
  const [over, setOver] = useState(false);
  const drag = (event) => {
    event.preventDefault();
    setOver(event.type === "dragover");
  };
  const drop = async (event) => {
    drag(event);
    const files = await droppedFiles(event.dataTransfer);
    if (files.length) onFiles(files);
  };
  return html`<div class="drop ${over && "over"} ${filled && "filled"}" onDragOver=${drag} onDragLeave=${drag} onDrop=${drop}>${children}</div>`;
}

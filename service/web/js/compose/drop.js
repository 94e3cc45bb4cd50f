// A place to drop or choose files and folders. Each file is handed on as {file, path}, with the folders that it was in.
import { html, useState } from "../ui.js";

async function filesUnder(entry) {
  if (entry.isFile) return [{ file: await new Promise((resolve, reject) => entry.file(resolve, reject)), path: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  const children = [];
  // A reader gives a long folder in batches, and ends with an empty one.
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) children.push(...batch);
  return (await Promise.all(children.map(filesUnder))).flat();
}

const located = (file) => ({ file, path: file.webkitRelativePath || file.name });

async function droppedFiles({ items }) {
  const found = [...items]
    .filter((item) => item.kind === "file")
    .map((item) => (item.webkitGetAsEntry()?.isDirectory ? filesUnder(item.webkitGetAsEntry()) : [located(item.getAsFile())]));
  return (await Promise.all(found)).flat();
}

export function FileButton({ onFiles, children, ...attributes }) {
  const change = ({ target }) => {
    if (target.files.length) onFiles([...target.files].map(located));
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

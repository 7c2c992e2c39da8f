/** Make the whole window a place to drop files. `take` gets each as `{ file, isFolder }`. */
export function onFileDrop(take) {
  const highlight = (on) => document.body.classList.toggle("dragging", on);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", (event) => event.relatedTarget || highlight(false));
  addEventListener("drop", (event) => {
    highlight(false);
    const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
    if (items.length === 0) return;
    event.preventDefault();
    take(items.map((item) => ({ file: item.getAsFile(), isFolder: item.webkitGetAsEntry()?.isDirectory })));
  });
}

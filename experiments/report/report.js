// Questions and answers reach the page only through textContent, so they stay text.
const SHOWN = 200;
for (const box of document.querySelectorAll(".questions")) {
  const rows = JSON.parse(box.querySelector("script").textContent);
  const texts = rows.map((row) => row.flat().join(" ").toLowerCase());
  const search = box.querySelector("input");
  const body = box.querySelector("tbody");

  const show = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = rows.filter((_, index) => words.every((word) => texts[index].includes(word)));
    box.querySelector("p").textContent =
      `${found.length} of ${rows.length} questions` + (found.length > SHOWN ? `; the first ${SHOWN} are shown.` : ".");
    body.replaceChildren();
    for (const row of found.slice(0, SHOWN)) {
      const line = body.insertRow();
      for (const value of row) {
        const [label, text] = Array.isArray(value) ? value : ["", value];
        const cell = Object.assign(line.insertCell(), { textContent: text.trim(), className: label });
        if (label) cell.append(Object.assign(document.createElement("small"), { textContent: label }));
      }
    }
  };
  search.addEventListener("input", show);
  show();
}

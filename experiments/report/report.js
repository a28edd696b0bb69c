// Questions and answers reach the page only through textContent, so they stay text.
const SHOWN = 200;
const element = (tag, textContent = "") => Object.assign(document.createElement(tag), { textContent });

// A value is a text, or a labelled answer with the question as it was asked and the whole prompt.
function fill(cell, value) {
  if (typeof value === "string") return cell.append(value.trim());
  cell.className = value.label;
  if (value.prompt) {
    const asked = element("details");
    asked.append(element("summary", value.asked), element("pre", value.prompt));
    cell.append(asked);
  }
  cell.append(element("b", value.answer.trim()), element("small", [value.label, value.kind].filter(Boolean).join(", ")));
}

for (const box of document.querySelectorAll(".searchable")) {
  const rows = JSON.parse(box.querySelector("script").textContent);
  const searched = (value) => (typeof value === "string" ? value : [value.asked, value.answer, value.label, value.kind].join(" "));
  const texts = rows.map((row) => row.map(searched).join(" ").toLowerCase());
  const search = box.querySelector("input");
  const body = box.querySelector("tbody");

  const show = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = rows.filter((_, index) => words.every((word) => texts[index].includes(word)));
    box.querySelector("p").textContent =
      `${found.length} of ${rows.length} rows` + (found.length > SHOWN ? `; the first ${SHOWN} are shown.` : ".") +
      " Click a question under a setting for its whole prompt.";
    body.replaceChildren();
    for (const row of found.slice(0, SHOWN)) {
      const line = body.insertRow();
      for (const value of row) fill(line.insertCell(), value);
    }
  };
  search.addEventListener("input", show);
  show();
}

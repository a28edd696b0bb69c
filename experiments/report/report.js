// Fills the report's lists of questions and twins. list.js makes the elements, so their text stays text.

// A cell is a text, or a labelled answer with the question as it was asked and the whole prompt.
function drawCell(value) {
  if (typeof value === "string") return element("td", "", value.trim());
  const asked = value.prompt ? element("details", "", element("summary", "", value.asked), element("pre", "", value.prompt)) : null;
  const label = [value.label, value.kind].filter(Boolean).join(", ");
  return element("td", value.label, asked, element("b", "", value.answer.trim()), element("small", "", label));
}

// The whole prompt is not searched, since its shots would match every row.
const cellText = (value) => (typeof value === "string" ? value : [value.asked, value.answer, value.label, value.kind].join(" "));

for (const list of document.querySelectorAll(".list")) {
  showList(list.id, (cells) => element("tr", "", ...cells.map(drawCell)), (cells) => cells.map(cellText).join(" "));
}

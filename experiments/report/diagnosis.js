// Draws each row of the log as a card. The rows are made by `_card` in diagnosis.py.
const KEPT_CHARS = 250;

// A long text shows its two ends, and the rest on a click, so that what is highlighted stays in view.
function folded(text) {
  const letters = [...text];
  if (letters.length < 3 * KEPT_CHARS) return text;
  const more = element("button", "", `${(letters.length - 2 * KEPT_CHARS).toLocaleString("en")} more characters`);
  const shown = element("span", "", letters.slice(0, KEPT_CHARS).join(""), " ", more, letters.slice(-KEPT_CHARS).join(""));
  more.addEventListener("click", () => shown.replaceWith(text));
  return shown;
}

const piece = ([text, mark]) => (mark ? element("mark", mark, text) : folded(text));
const entry = (name, ...content) => [element("dt", "", name), element("dd", "", ...content)];

const signed = (value) => (value < 0 ? "" : "+") + value.toFixed(1);

function figures({ knowledge, effect, control_effect: control }) {
  return [
    knowledge !== null && `Knowledge score: ${Math.round(100 * knowledge)}%.`,
    effect !== null && `Removing the cause moves the log-odds of the right answer by ${signed(effect)}.`,
    control !== null && `Removing as much other text moves them by ${signed(control)}.`,
  ].filter(Boolean).join(" ");
}

function card(row) {
  const turns = row.turns.flatMap(([role, pieces]) => entry(role, ...pieces.map(piece)));
  const answers = row.answers.flatMap(([name, text]) => entry(name, folded(text) || element("i", "", "nothing")));
  return element(
    "article",
    row.group,
    element("h3", "", element("span", "badge", row.group), " ", folded(row.question), " ", element("small", "", row.id)),
    element("p", "", row.reason),
    element("div", "sides", turns.length > 0 && element("dl", "turns", ...turns), element("dl", "answers", ...answers)),
    element("p", "note", figures(row)),
  );
}

function searched(row) {
  const prompt = row.turns.map(([, pieces]) => pieces.map(([text]) => text).join(""));
  return [row.id, row.group, row.question, row.reason, ...prompt, ...row.answers.map(([, text]) => text)].join(" ");
}

const narrow = showList("rows", card, searched);
for (const button of document.querySelectorAll("[data-verdict]")) {
  button.addEventListener("click", () => narrow(button.dataset.verdict));
}
for (const button of document.querySelectorAll("[data-cause]")) {
  const text = JSON.parse(button.dataset.cause);
  button.addEventListener("click", () => narrow("this cause", (row) => row.blamed.includes(text)));
}

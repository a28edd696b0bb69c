// A long list that can be searched and filtered. Its markup is the macro in list.html.
// Only a page of rows is in the document at a time, and their text gets there as text, never as markup.
const PAGE_ROWS = 50;

// Returns a new element. Its children are nodes or texts; those that are null or false are left out.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child !== null && child !== false));
  return node;
}

const tableRow = (row) => element("tr", row.group, ...row.cells.map((cell) => element("td", "", cell)));
const allText = (value) => (value && typeof value === "object" ? Object.values(value).map(allText).join(" ") : value ?? "");

// Fills the list with this id. `draw` makes a row's node, and `searched` gives the text in which it is found.
// Returns a function that narrows the list to the rows that pass a test, under a button with a name.
function showList(id, draw = tableRow, searched = allText) {
  const part = (selector) => document.getElementById(id).querySelector(selector);
  const rows = JSON.parse(part("script").textContent);
  const texts = rows.map((row) => searched(row).toLowerCase());
  const [search, body, more, filters] = ["input", ".rows", ".more", ".filters"].map(part);
  const tests = new Map();
  let chosen, extra, found;

  function showMore() {
    const shown = body.childElementCount;
    body.append(...found.slice(shown, shown + PAGE_ROWS).map((row) => draw(row)));
    more.hidden = body.childElementCount === found.length;
    part(".found").textContent =
      `${found.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} rows` +
      (more.hidden ? "." : `; the first ${body.childElementCount} are shown.`);
  }

  function show(button) {
    chosen = button;
    for (const other of filters.children) other.setAttribute("aria-pressed", other === chosen);
    const words = search.value.toLowerCase().split(/\s+/);
    found = rows.filter((row, index) => tests.get(chosen)(row) && words.every((word) => texts[index].includes(word)));
    body.replaceChildren();
    showMore();
  }

  function addFilter(name, test) {
    const button = element("button", "", `${name} (${rows.filter(test).length.toLocaleString("en")})`);
    tests.set(button, test);
    button.addEventListener("click", () => show(button));
    filters.append(button);
    return button;
  }

  const all = addFilter("all", () => true);
  const groups = [...new Set(rows.map((row) => row.group))].filter(Boolean);
  const buttons = new Map(groups.map((group) => [group, addFilter(group, (row) => row.group === group)]));
  filters.hidden = !groups.length;
  search.addEventListener("input", () => show(chosen));
  more.addEventListener("click", showMore);
  show(all);

  return (name, test) => {
    extra?.remove();
    search.value = "";
    show(test ? (extra = addFilter(name, test)) : buttons.get(name));
    filters.scrollIntoView();
  };
}

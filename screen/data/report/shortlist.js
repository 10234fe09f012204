// Filters, sorts and saves the shortlist. Text from the user's files is never written as HTML.
const PICTURES_SHOWN = 8;
const data = JSON.parse(document.getElementById("shortlist-data").textContent);
const members = new Map(Object.entries(data.members));
const form = document.getElementById("filters");
const table = document.getElementById("shortlist");
const gallery = document.getElementById("gallery");
const save = document.getElementById("save");
const headings = [...table.tHead.rows[0].cells];
const rows = data.rows.map((row, place) => ({
  ...row,
  line: table.tBodies[0].rows[place],
  picture: gallery.querySelector(`[data-place="${place}"]`),
}));
const shownRows = () => rows.filter(row => !row.line.hidden);
const wordsIn = name => form.elements[name].value.toLowerCase().match(/[^,;\s]+/g) ?? [];
const holds = (row, word) => members.get(word).some(symbol => row.elements.includes(symbol));

function passes(row) {
  return row.words.includes(form.elements.words.value.trim().toLowerCase())
    && wordsIn("with").every(word => holds(row, word))
    && !wordsIn("without").some(word => holds(row, word))
    && ["known", "relaxed"].every(name => ["", String(row[name])].includes(form.elements[name].value));
}

function show() {
  // A misspelt element must not let through the rows that it was meant to keep out.
  const unknown = [...wordsIn("with"), ...wordsIn("without")].find(word => !members.has(word));
  for (const row of rows) row.line.hidden = unknown !== undefined || !passes(row);
  const shown = shownRows();
  const pictures = shown.map(row => row.picture).filter(Boolean).slice(0, PICTURES_SHOWN);
  for (const picture of pictures) picture.hidden = false;
  gallery.replaceChildren(...pictures);
  save.disabled = !shown.length;
  const groups = [...members.keys()].filter(word => word.length > 2).join(", ");
  document.getElementById("shown").textContent = unknown === undefined
    ? `Showing ${shown.length.toLocaleString("en")} of the ${rows.length.toLocaleString("en")} shortlisted.`
    : `“${unknown}” is not an element, or one of ${groups}.`;
}

function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of headings) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const order = heading.classList.contains("number") ? (a, b) => a - b : new Intl.Collator("en", {numeric: true}).compare;
  rows.sort((first, second) => {
    const [a, b] = [first, second].map(row => row.line.cells[heading.cellIndex].textContent);
    return (a === "") - (b === "") || sign * order(a, b);
  });
  table.tBodies[0].append(...rows.map(row => row.line));
  show();
}

function csvCell(cell) {
  if (cell === null) return "";
  return /^$|[",;\t\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

function saveCsv() {
  const lines = shownRows().map(row => [...row.cells]);
  // The first row of a file carries the record of the run.
  const record = data.header.indexOf("provenance");
  if (record >= 0) lines.forEach((cells, index) => cells[record] = index ? null : data.rows[0].cells[record]);
  const csv = [data.header, ...lines].map(cells => cells.map(csvCell).join(",") + "\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(csv, {type: "text/csv"}));
  link.download = "shortlist.csv";
  link.click();
}

form.elements.relaxed.parentElement.hidden = !rows.some(row => row.relaxed);
form.addEventListener("input", show);
form.addEventListener("submit", event => event.preventDefault());
save.addEventListener("click", saveCsv);
for (const heading of headings) heading.addEventListener("click", () => sortBy(heading));
show();

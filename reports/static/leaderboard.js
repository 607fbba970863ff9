// Sorts and filters the leaderboard. Ranks and ties were worked out when the site was built.
"use strict";

const filter = document.querySelector("#filter");
const boards = [...document.querySelectorAll(".board")];

function figureOf(row, key) {
  return row.querySelector(`td[data-key="${key}"] [data-metric="${document.body.dataset.shown}"]`).dataset;
}

function arrange(board) {
  const sorted = board.querySelector("[aria-sort]");
  const key = sorted.dataset.key;
  const direction = sorted.ariaSort === "ascending" ? 1 : -1;
  const rows = [...board.querySelectorAll("tbody tr")];
  rows.sort((a, b) => {
    if (key === "name") return direction * a.dataset.name.localeCompare(b.dataset.name, "en", { numeric: true });
    const [first, second] = [a, b].map((row) => figureOf(row, key).rank);
    // Rows without a rank stay last, whichever way the others go.
    return first && second ? direction * (second - first) : !first - !second;
  });
  for (const row of rows) {
    const figure = figureOf(row, board.dataset.rankedBy);
    row.querySelector(".rank b").textContent = figure.rank ?? "-";
    row.querySelector(".rank small").textContent = figure.ties ?? "";
    for (const cell of row.querySelectorAll("td[data-key]")) {
      cell.classList.toggle("ranked", cell.dataset.key === board.dataset.rankedBy);
    }
  }
  board.querySelector("tbody").append(...rows);
}

function sortBy(board, heading) {
  const byName = heading.dataset.key === "name";
  const ascending = heading.ariaSort ? heading.ariaSort === "descending" : byName;
  board.querySelector("[aria-sort]").removeAttribute("aria-sort");
  heading.ariaSort = ascending ? "ascending" : "descending";
  if (!byName) board.dataset.rankedBy = heading.dataset.key;
  arrange(board);
}

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const rows = [...document.querySelectorAll("tbody tr")];
  for (const row of rows) {
    const text = `${row.dataset.runs} ${row.querySelector("th").textContent}`.toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
  for (const board of boards) board.hidden = !board.querySelector("tbody tr:not([hidden])");
  const shown = rows.filter((row) => !row.hidden).length;
  document.querySelector("#count").textContent = words.length ? `${shown} of ${rows.length} rows` : "";
}

for (const board of boards) {
  for (const heading of board.querySelectorAll("th[data-key]")) {
    heading.querySelector("button").addEventListener("click", () => sortBy(board, heading));
  }
}
document.querySelector(".switch").addEventListener("change", (event) => {
  document.body.dataset.shown = event.target.value;
  boards.forEach(arrange);
});
filter.addEventListener("input", applyFilter);
boards.forEach(arrange);

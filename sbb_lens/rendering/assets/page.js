// Draws each figure and table when it comes into view. Data is inserted only as text nodes.
"use strict";

const PAGE_SIZE = 15;
const MAX_UNWRAPPED_LENGTH = 32;

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function drawChart(target, figure) {
  const modeBarButtons = [["toImage", "zoom2d", "pan2d", "resetScale2d"]];
  const config = { responsive: true, displaylogo: false, showSendToCloud: false, modeBarButtons };
  Plotly.newPlot(target, figure.data, figure.layout, config);
}

function createComparator(column, sign) {
  const keys = column.numeric ? column.values.map((value) => Number(value.replace("inf", "Infinity"))) : column.values;
  return (a, b) => {
    const [x, y] = [keys[column.codes[a]], keys[column.codes[b]]];
    if (x === undefined || y === undefined) return (x === undefined) - (y === undefined);
    return sign * (column.numeric ? (x > y) - (x < y) : x.localeCompare(y));
  };
}

function drawTable(target, columns) {
  const allRows = columns.length ? columns[0].codes.map((_, row) => row) : [];
  if (!allRows.length) return target.append(createElement("p", {}, "No rows."));
  const body = createElement("tbody");
  const status = createElement("span");
  const search = createElement("input", { type: "search", placeholder: "Search", ariaLabel: "Search", oninput: filterRows });
  const previous = createElement("button", { onclick: () => showPage(page - 1) }, "Previous");
  const next = createElement("button", { onclick: () => showPage(page + 1) }, "Next");
  const filters = new Map(columns.filter((column) => column.filter).map((column) => [column, createFilter(column)]));
  const headers = columns.map(createHeader);
  let rows = allRows;
  let page = 0;

  function createFilter(column) {
    const options = column.values.map((value, code) => new Option(value, code));
    return createElement("select", { ariaLabel: column.name, onchange: filterRows }, new Option(`${column.name}: all`, ""), ...options);
  }

  function createHeader(column) {
    const cell = createElement("th", { scope: "col", className: column.numeric ? "number" : "" });
    cell.append(createElement("button", { title: "Sort", onclick: () => sortRows(column, cell) }, column.name));
    return cell;
  }

  function sortRows(column, cell) {
    const descending = cell.ariaSort === "ascending";
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    cell.ariaSort = descending ? "descending" : "ascending";
    allRows.sort(createComparator(column, descending ? -1 : 1));
    filterRows();
  }

  function filterRows() {
    const query = search.value.trim().toLowerCase();
    const matches = columns.map((column) => column.values.map((value) => value.toLowerCase().includes(query)));
    const activeFilters = [...filters].filter(([, select]) => select.value).map(([column, select]) => [column, Number(select.value)]);
    const matchesQuery = (row) => !query || columns.some((column, index) => matches[index][column.codes[row]]);
    rows = allRows.filter((row) => activeFilters.every(([column, code]) => column.codes[row] === code) && matchesQuery(row));
    showPage(0);
  }

  function createCell(column, row) {
    const text = column.values[column.codes[row]] ?? "–";
    return createElement("td", { className: column.numeric ? "number" : text.length > MAX_UNWRAPPED_LENGTH ? "long" : "" }, text);
  }

  function showPage(index) {
    page = index;
    const [start, end] = [page * PAGE_SIZE, Math.min((page + 1) * PAGE_SIZE, rows.length)];
    body.replaceChildren(...rows.slice(start, end).map((row) => createElement("tr", {}, ...columns.map((column) => createCell(column, row)))));
    status.textContent = rows.length ? `${start + 1}–${end} of ${rows.length.toLocaleString("en")}` : "No rows match.";
    previous.disabled = page === 0;
    next.disabled = end === rows.length;
  }

  const table = createElement("table", {}, createElement("thead", {}, createElement("tr", {}, ...headers)), body);
  target.append(createElement("div", { className: "scroll" }, table));
  if (allRows.length > PAGE_SIZE) {
    target.prepend(createElement("div", { className: "toolbar" }, search, ...filters.values()));
    target.append(createElement("div", { className: "toolbar" }, previous, next, status));
  }
  showPage(0);
}

const pendingTargets = new Set(document.querySelectorAll(".chart, .table"));
const observer = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => drawTarget(entry.target)),
  { rootMargin: "300px" },
);

function drawTarget(target) {
  if (target.closest("details:not([open])") || !pendingTargets.delete(target)) return;
  observer.unobserve(target);
  const data = JSON.parse(target.closest("figure").querySelector("script").textContent);
  (target.classList.contains("chart") ? drawChart : drawTable)(target, data);
}

pendingTargets.forEach((target) => observer.observe(target));
// A browser may report collapsed content as intersecting, and then fire no callback when it expands.
document.addEventListener("toggle", () => {
  observer.disconnect();
  pendingTargets.forEach((target) => observer.observe(target));
}, true);
addEventListener("beforeprint", () => pendingTargets.forEach(drawTarget));
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = () => document.querySelector(`details${link.hash}`)?.setAttribute("open", "");
}

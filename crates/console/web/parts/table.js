// Tables, and the ways to page through them.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { amend } from "../lib/route.js";
import { button, muted } from "./widgets.js";

const REMEMBERED_PAGES = 1000;
/** For each cursor, the one that led to it. */
const cameFrom = new Map();

/** Each column is `[heading, cell(row), class]`, or false to leave it out. */
export function table(columns, rows, keyOf, style) {
  const shown = columns.filter(Boolean);
  const headings = shown.map(([heading, , kind]) => h("th", { scope: "col", class: kind }, heading));
  const line = (row) => h("tr", { key: keyOf(row) }, shown.map(([, cell, kind]) => h("td", { class: kind }, cell(row))));
  return h("div.scroller", h("table", { class: style }, h("thead", h("tr", headings)), h("tbody", rows.map(line))));
}

function pager(where, back, forth, backLabel = "Previous") {
  const step = (label, changes, end) => button(label, () => amend(changes), { off: !changes && `This is the ${end} page.` });
  return (back || forth) && h("nav.pager", { "aria-label": "Pages" }, muted(where), step(backLabel, back, "first"), step("Next", forth, "last"));
}

/** For the query's `page`. */
export function numberedPager({ number, size, total, rows }) {
  const [first, last] = [number * size + 1, number * size + rows.length];
  const where = `${count(first)}–${count(last)} of ${count(total)}`;
  return pager(where, number > 0 && { page: number - 1 }, last < total && { page: number + 1 });
}

/** For the query's `after`. */
export function cursorPager(after, { data: { next }, loading }) {
  if (cameFrom.size > REMEMBERED_PAGES) cameFrom.clear();
  if (next && !loading) cameFrom.set(next, after);
  const backLabel = after && !cameFrom.has(after) ? "First" : "Previous";
  return pager(null, Boolean(after) && { after: cameFrom.get(after) }, next !== null && { after: next }, backLabel);
}

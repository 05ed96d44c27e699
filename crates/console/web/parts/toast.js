// Says for a few seconds what has just been done.

import { h, render } from "../lib/dom.js";

const SHOWN_MS = 8_000;
let timer;

export function toast(text) {
  const place = document.getElementById("toast");
  render(place, h("p", text));
  clearTimeout(timer);
  timer = setTimeout(() => render(place, null), SHOWN_MS);
}

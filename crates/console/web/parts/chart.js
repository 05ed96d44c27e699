// Rates over time. The pointer or the arrow keys pick the moment whose values the legend shows.

import { h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { redraw } from "../lib/redraw.js";

const HEIGHT = 100;
const DAY_MS = 86_400_000;
let picked = null;

/** A round number at or above `most`, in units of `base`: 1,000 or 1,024. */
function ceiling(most, base) {
  const unit = base ** Math.floor(Math.log(Math.max(most, 1)) / Math.log(base));
  return unit * [2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600, base].find((step) => step * unit >= most * 0.999);
}

function trace(values, top, colour) {
  const points = values.map((value, at) => `${at} ${(HEIGHT * (1 - value / top)).toFixed(1)}`).join("L");
  const area = h("path.area", { d: `M0 ${HEIGHT}L${points}V${HEIGHT}z` });
  return h("g", { class: colour }, area, h("path.line", { d: `M${points}` }));
}

const canvas = (last) => ({ viewBox: `0 0 ${last} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true });

export function sparkline(values) {
  return h("svg.spark", canvas(values.length - 1), trace(values, Math.max(1, ...values), "first"));
}

/** Each of `lines` is `[label, values, colour]`. */
export function chart({ title, lines, format, base = 1000, startMs, periodMs }) {
  const last = lines[0][1].length - 1;
  const top = ceiling(Math.max(...lines.flatMap(([, values]) => values)), base);
  const at = Math.min(picked ?? last, last);
  const moment = (index) => {
    const text = time(startMs + (index + 1) * periodMs, periodMs < 60_000 ? 19 : 16);
    return text.slice(last * periodMs > DAY_MS / 2 ? 5 : 11);
  };
  const pick = (index) => {
    picked = index === null ? null : Math.max(0, Math.min(last, Math.round(index)));
    redraw();
  };
  const readings = lines.map(([label, values]) => `${label} ${format(values[at])}`).join(", ");
  const plot = {
    tabindex: 0,
    role: "slider",
    "aria-label": title,
    "aria-valuemax": last,
    "aria-valuenow": at,
    "aria-valuetext": `${moment(at)}: ${readings}`,
    onpointermove: ({ clientX, currentTarget }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      pick((last * (clientX - left)) / width);
    },
    onpointerleave: () => pick(null),
    onblur: () => pick(null),
    onkeydown: (event) => {
      const from = picked ?? last;
      const to = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: last }[event.key];
      if (to === undefined) return;
      event.preventDefault();
      pick(to);
    },
  };
  const drawing = h(
    "svg",
    canvas(last),
    h("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${last}`).join("") }),
    lines.map(([, values, colour]) => values.some(Boolean) && trace(values, top, colour)).reverse(),
    picked !== null && h("path.cursor", { d: `M${at} 0V${HEIGHT}` }),
  );
  const reading = ([label, values, colour]) => h("span.swatch", { class: colour }, `${label} `, h("strong", format(values[at])));
  return h(
    "figure.chart",
    h("figcaption", h("h3", title, picked !== null && h("span.muted", ` at ${moment(at)}`)), h("div.legend", lines.map(reading))),
    h("div.scale", [top, top / 2, 0].map((value) => h("span", format(value)))),
    h("div.plot", plot, drawing),
    h("div.times", h("span", moment(0)), h("span", moment(last))),
  );
}

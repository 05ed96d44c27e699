// The hash space as a ring, clockwise from the top: an arc for each shard, and outside it a bar for its writes.

import { h } from "../lib/dom.js";
import { byteRate, count, counted } from "../lib/format.js";

const [INNER, OUTER, BARS_FROM, BARS_TO] = [78, 104, 108, 148];
const ZONE_COLOURS = ["first", "second", "third"];
const MOST_LABELS = 24;

function point(turn, radius) {
  const angle = 2 * Math.PI * turn;
  return [radius * Math.sin(angle), -radius * Math.cos(angle)].map((number) => number.toFixed(2));
}

/** In two halves, because one arc cannot make a whole circle. */
function band(from, to, inner, outer) {
  const half = (radius, sweep, end) => `A${radius} ${radius} 0 0 ${sweep} ${point(end, radius)}`;
  const middle = (from + to) / 2;
  const there = `M${point(from, outer)}${half(outer, 1, middle)}${half(outer, 1, to)}`;
  return `${there}L${point(to, inner)}${half(inner, 0, middle)}${half(inner, 0, from)}z`;
}

export function ring({ arcs, open, zones, chosen }, choose) {
  const most = Math.max(...arcs.map(({ busiest }) => busiest.bytes_per_second));
  const byZone = zones.length > 0 && arcs.length === open;
  const colourOf = (zone) => (byZone ? (ZONE_COLOURS[zones.indexOf(zone)] ?? "alarm") : "first");
  const arc = ({ from, to, shards, busiest }) => {
    const share = most ? busiest.bytes_per_second / most : 0;
    const isChosen = chosen && from < chosen.to && chosen.from < to;
    const among = shards > 1 ? `, the busiest of ${count(shards)}` : "";
    const [x, y] = point((from + to) / 2, (INNER + OUTER) / 2);
    return h(
      "g.arc",
      { class: `${colourOf(busiest.leader_zone)}${chosen && !isChosen ? " faded" : ""}`, onclick: () => choose(busiest.id) },
      h("title", `Shard ${busiest.id}${among}: ${byteRate(busiest.bytes_per_second)}`),
      h("path", { d: band(from, to, INNER, OUTER) }),
      share > 0 && h("path.load", { d: band(from, to, BARS_FROM, BARS_FROM + 2 + share * (BARS_TO - BARS_FROM)) }),
      to - from > 0.99 / MOST_LABELS && shards === 1 && h("text", { x, y }, busiest.id),
    );
  };
  const centre = [h("text.total", { y: -8 }, count(open)), h("text.unit", { y: 18 }, open === 1 ? "open shard" : "open shards")];
  const grouping = arcs.length < open ? `Each arc stands for up to ${counted(arcs[0].shards, "shard")}. ` : "";
  return h(
    "figure.ring",
    h("svg", { viewBox: "-152 -152 304 304", role: "img", "aria-label": `The hash ring, with ${counted(open, "open shard")}` }, arcs.map(arc), centre),
    byZone && h("div.legend", "Led in zone", zones.map((zone) => h("span.swatch", { class: colourOf(zone) }, zone))),
    h("figcaption.muted", grouping, most ? `The longest bar is ${byteRate(most)} of writes.` : "No writes in the last few seconds."),
  );
}

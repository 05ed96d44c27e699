// Which shards came from which: parents on the left, and each generation in the order of its ranges.

import { h } from "../lib/dom.js";
import { amended } from "../lib/route.js";
import { empty } from "./widgets.js";

const [WIDTH, HEIGHT, COLUMN, ROW, MARGIN] = [46, 22, 84, 30, 4];

function layOut(shards) {
  const places = new Map(shards.map(({ id, generation, row }) => [id, { x: MARGIN + generation * COLUMN, y: MARGIN + row * ROW }]));
  const furthest = (axis) => Math.max(...[...places.values()].map((place) => place[axis]));
  return { places, width: furthest("x") + WIDTH + MARGIN, height: furthest("y") + HEIGHT + MARGIN };
}

export function lineage({ shards, around }, chosenId) {
  if (shards.every((shard) => shard.generation === 0)) {
    return empty(around === null ? "No retained shard has been split or merged." : `Shard ${around} has no retained parents or children.`);
  }
  const { places, width, height } = layOut(shards);
  const edge = (from, to) => {
    const [x, y, endY] = [from.x + WIDTH, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
    const bend = to.x - (COLUMN - WIDTH) / 2;
    return h("path", { d: `M${x} ${y}H${to.x - COLUMN + WIDTH}C${bend} ${y} ${bend} ${endY} ${to.x} ${endY}` });
  };
  const edges = shards.map(({ id, parents }) => parents.map((parent) => places.has(parent) && edge(places.get(parent), places.get(id))));
  const box = ({ id, open, parents }) => {
    const { x, y } = places.get(id);
    const label = `Shard ${id}, ${open ? "open" : "closed"}${parents.length ? `, from ${parents.join(" and ")}` : ""}`;
    return h(
      "a",
      { key: id, href: amended({ shard: id }), class: open ? "open" : "closed", "aria-label": label, "aria-current": id === chosenId },
      h("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 6 }),
      h("text", { x: x + WIDTH / 2, y: y + HEIGHT / 2 }, id),
    );
  };
  const scope = around === null ? "" : ` These are the nearest relatives of shard ${around}.`;
  return h(
    "figure.lineage",
    h("div.scroller", h("svg", { width, height }, edges, shards.map(box))),
    h("figcaption.muted", `Parents are on the left, and open shards are filled.${scope}`),
  );
}

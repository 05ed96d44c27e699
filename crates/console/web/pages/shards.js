// A stream's hash ring, lineage and shards.

import { h } from "../lib/dom.js";
import { byteRate, rate, shardId, time } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { amend, amended, href, numberIn } from "../lib/route.js";
import { input } from "../parts/form.js";
import { lineage } from "../parts/lineage.js";
import { ring } from "../parts/ring.js";
import { numberedPager, table } from "../parts/table.js";
import { badge, button, card, empty, facts, link, loaded, muted, needs, switcher } from "../parts/widgets.js";
import { merge, split } from "./stream-actions.js";

const LISTINGS = { open: "By range", busiest: "Busiest first", all: "With closed ones" };

const choose = (shard) => amend({ shard });
const chooser = (id, text = id) => link(amended({ shard: id }), text);
const choosers = (ids) => (ids.length ? ids.map((id, at) => [at > 0 && ", ", chooser(id)]) : null);
const range = ({ from, to }) => `${(100 * from).toFixed(2)}–${(100 * to).toFixed(2)}%`;
const state = (shard) => badge(shard.closed_ms === null ? "open" : "closed");
const leader = (shard) => (shard.leader_zone === null ? badge("no leader") : `Zone ${shard.leader_zone}`);

export function shardsTab(stream, { query }) {
  const chosen = numberIn(query.shard);
  const listing = Object.hasOwn(LISTINGS, query.listing) ? query.listing : "open";
  const source = watch("Shards", { stream: stream.name }, { view: { chosen, listing, page: numberIn(query.page) } });
  const finder = input("shard", {
    type: "search",
    inputmode: "numeric",
    maxlength: 20,
    value: query.shard,
    placeholder: "Shard number  /",
    "aria-label": "Shard number",
    oninput: (event) => choose(event.target.value.match(/\d{1,9}$/)?.[0]),
  });
  const none = empty(chosen === undefined ? "Choose a shard to see its range, or to split or merge it." : `Shard ${chosen} does not exist, or has expired.`);
  return loaded(source, (shards) => [
    h(
      "div.columns",
      card("Hash ring", ring(shards, choose)),
      h("div.stack", card("Chosen shard", shards.chosen ? details(stream, shards) : none, finder), card("Lineage", lineage(shards.lineage, chosen))),
    ),
    card("Shards", list(shards), switcher("Order", LISTINGS, listing, (listing) => amend({ listing, page: null }))),
  ]);
}

function details(stream, { chosen: shard, zones }) {
  const closed = shard.closed_ms !== null && "It is closed.";
  const alone = shard.neighbours.length === 0 && "It has no neighbour.";
  return [
    facts([
      ["Id", [shardId(shard.id), " ", state(shard)]],
      ["Leader", zones.length > 0 && leader(shard)],
      ["First hash key", h("span.mono", shard.first_hash_key)],
      ["Last hash key", h("span.mono", shard.last_hash_key)],
      ["Opened", time(shard.opened_ms)],
      ["Closed", closed && time(shard.closed_ms)],
      ["Parents", choosers(shard.parents)],
      ["Children", choosers(shard.children)],
    ]),
    h(
      "div.tools",
      button("Split", () => split(stream, shard), { off: closed || needs(stream.may.split, "admin") }),
      button("Merge", () => merge(stream, shard), { off: closed || alone || needs(stream.may.merge, "admin") }),
      link(href(["streams", stream.name, "records"], { shard: shard.id }), "Browse its records"),
    ),
  ];
}

function list({ page, zones }) {
  const columns = [
    ["Shard", (row) => chooser(row.id, shardId(row.id))],
    ["State", state],
    ["Range", range],
    ["Parents", (row) => row.parents.join(", ") || muted("–")],
    zones.length > 0 && ["Leader", leader],
    ["Bytes in", (row) => byteRate(row.bytes_per_second), "number"],
    ["Records in", (row) => rate(row.records_per_second), "number"],
  ];
  return [table(columns, page.rows, (row) => row.id), numberedPager(page)];
}

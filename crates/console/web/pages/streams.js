// The list of streams.

import { h } from "../lib/dom.js";
import { bytes, count, duration } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { amend } from "../lib/route.js";
import { input } from "../parts/form.js";
import { cursorPager, table } from "../parts/table.js";
import { trafficCard, trafficColumns, watchTraffic } from "../parts/traffic.js";
import { badge, card, empty, loaded, muted, streamLink } from "../parts/widgets.js";
import { MODES, createButton, noStreams } from "./stream-actions.js";

export function streamsPage(route, session) {
  const { after, containing = "" } = route.query;
  const list = watch("Streams", {}, { view: { after, containing }, everyMs: 5_000 });
  const streams = list.data?.rows.map((row) => row.name) ?? [];
  const traffic = streams.length > 0 && watchTraffic(route, {}, { streams });
  const search = input("containing", {
    type: "search",
    value: containing,
    placeholder: "Find by name  /",
    "aria-label": "Find by name",
    oninput: (event) => amend({ containing: event.target.value.trim(), after: null }),
  });
  const none = () => (containing ? empty(["No stream's name contains “", h("bdi", containing), "”."]) : after ? empty("There are no more streams.") : noStreams(session));
  const content = ({ rows }) => [rows.length ? streamTable(rows, streams, traffic) : none(), cursorPager(after, list)];
  return {
    title: "Streams",
    actions: [search, createButton(session)],
    body: [traffic && trafficCard("Traffic of the streams below", route, traffic), card("Streams by name", loaded(list, content))],
  };
}

function streamTable(rows, streams, traffic) {
  const stored = new Map(watch("Stored", {}, { view: { streams }, everyMs: 10_000 }).data);
  const columns = [
    ["Stream", (row) => [streamLink(row.name), row.status !== "active" && [" ", badge(row.status)]], "name"],
    ["Mode", (row) => MODES[row.mode]],
    ["Shards", (row) => count(row.open_shards), "number"],
    ["Retention", (row) => duration(1000 * row.retention_seconds), "number"],
    ["Stored", (row) => (stored.has(row.name) ? bytes(stored.get(row.name)) : muted("–")), "number"],
    ...trafficColumns(traffic),
  ];
  return table(columns, rows, (row) => row.name);
}

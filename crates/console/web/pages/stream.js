// One stream: its actions, its tabs, and the first of them.

import { h } from "../lib/dom.js";
import { byteRate, bytes, count, duration, percent, time } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { href } from "../lib/route.js";
import { table } from "../parts/table.js";
import { trafficCard, watchTraffic } from "../parts/traffic.js";
import { badge, button, card, empty, facts, loaded, meter, needs, shardLink, tags } from "../parts/widgets.js";
import { groupsTab } from "./groups.js";
import { recordsTab } from "./records.js";
import { shardsTab } from "./shards.js";
import { MODES, deleteStream, putRecord, resize } from "./stream-actions.js";

const TABS = [["", "Summary", summaryTab], ["shards", "Shards", shardsTab], ["records", "Records", recordsTab], ["groups", "Groups", groupsTab]];

export function streamPage(name, route) {
  const source = watch("Stream", { stream: name });
  const current = TABS.find(([path]) => path === route.path[2]) ?? TABS[0];
  const tab = (it) => h("a", { href: href(["streams", name, it[0]]), "aria-current": it === current && "page" }, it[1]);
  const body = (stream) => [h("nav.tabs", { "aria-label": "Stream" }, TABS.map(tab)), h("div.stack", { key: current[1] }, current[2](stream, route))];
  return {
    title: name,
    trail: [["Streams", ["streams"]]],
    status: source.data && badge(source.data.status),
    actions: source.data && actions(source.data),
    body: loaded(source, body),
  };
}

function actions(stream) {
  return [
    button("Put record", () => putRecord(stream), { off: needs(stream.may.put, "write") }),
    button("Reshard", () => resize(stream), { off: needs(stream.may.resize, "admin") }),
    button("Delete stream", () => deleteStream(stream), { style: "danger", off: needs(stream.may.delete, "admin") }),
  ];
}

function summaryTab(stream, route) {
  const streams = [stream.name];
  const stored = new Map(watch("Stored", { streams }, { everyMs: 10_000 }).data).get(stream.name);
  const settings = facts([
    ["Mode", MODES[stream.mode]],
    ["Open shards", [count(stream.open_shards), stream.target_shards && `, on the way to ${count(stream.target_shards)}`]],
    ["Limits", stream.limit_scale && stream.limit_scale !== 1 && `${stream.limit_scale} times the usual`],
    ["Stored", stored !== undefined && bytes(stored)],
    ["Retention", duration(1000 * stream.retention_seconds)],
    ["Largest record", bytes(stream.max_record_bytes)],
    ["Encrypted on disk", stream.encrypted ? "Yes" : "No"],
    ["Created", time(stream.created_ms)],
    ["Fan-out consumers", stream.consumers.join(", ") || null],
    ["Tags", tags(stream.tags)],
  ]);
  return [
    trafficCard("Traffic", route, watchTraffic(route, { streams })),
    h("div.columns", card("Settings", settings), card("Hottest keys", hotKeys(stream))),
  ];
}

function hotKeys({ name: stream, may }) {
  if (!may.read) return empty("Partition keys are content, so seeing them takes the read right.");
  const columns = [
    ["Key", (row) => row.key, "content key"],
    ["Share of bytes", (row) => h("div.share", meter("Share", row.share), percent(row.share))],
    ["Rate", (row) => byteRate(row.bytes_per_second), "number"],
    ["Shard", (row) => shardLink(stream, row.shard), "number"],
  ];
  const show = (rows) => (rows.length ? table(columns, rows, (row) => `${row.shard} ${row.key}`) : empty("No key stands out in the last few seconds' writes."));
  return loaded(watch("HotKeys", { stream }), show);
}

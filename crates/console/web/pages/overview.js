// The zones and their health, and the traffic of all streams.

import { h } from "../lib/dom.js";
import { bytes, count, counted } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { href } from "../lib/route.js";
import { table } from "../parts/table.js";
import { trafficCard, trafficColumns, watchTraffic } from "../parts/traffic.js";
import { badge, card, empty, facts, link, loaded, meter, muted, notice, streamLink } from "../parts/widgets.js";
import { createButton, noStreams } from "./stream-actions.js";

const BUSIEST_STREAMS = 5;

export function overviewPage(route, session) {
  const cluster = session.may.see_cluster && watch("Cluster", {});
  const traffic = watchTraffic(route, { streams: null });
  const hidden = notice("", "The zones are shown to keys with ", h("code", "read:*"), ". Below are the streams that your key has a right on.");
  const scope = traffic.data?.partial ? `Traffic of the first ${count(traffic.data.covered)} streams` : "Traffic";
  return {
    title: "Overview",
    status: cluster?.data && muted(totals(cluster.data)),
    actions: createButton(session),
    body: [
      cluster ? loaded(cluster, (data) => zones(data, session)) : hidden,
      traffic.data?.covered === 0 ? card("Streams", noStreams(session)) : [trafficCard(scope, route, traffic), traffic.data && busiest(traffic)],
    ],
  };
}

const totals = ({ streams, open_shards, shard_limit }) => `${counted(streams, "stream")} · ${counted(open_shards, "open shard")} (limit ${count(shard_limit)})`;

function zones({ nodes, leaderless_shards: leaderless, moving_replicas: moving }, session) {
  const all = [...Map.groupBy(nodes, (node) => node.zone)].sort(([a], [b]) => a.localeCompare(b));
  const down = all.filter(([, nodes]) => nodes.every((node) => !node.status)).map(([zone]) => zone);
  const goesOn = "Reads and writes go on in the other two, but one more failure would stop them.";
  return [
    session.has_majority && down.length === 1 && notice("warn", h("strong", `Zone ${down[0]} is down. `), goesOn),
    leaderless > 0 && notice("warn", `${counted(leaderless, "shard")} without a leader can be neither written nor read.`),
    moving > 0 && notice("", `Copying ${counted(moving, "replica")} to other nodes.`),
    all.length === 1 && notice("", "This cluster has one zone, so each record has one copy."),
    h("div.zones", all.map(zone)),
  ];
}

function zone([name, nodes]) {
  const states = new Set(nodes.map((node) => node.state));
  const state = states.size === 1 ? nodes[0].state : "degraded";
  return card(`Zone ${name}`, nodes.map((it) => node(it, nodes.length > 1)), badge(state));
}

function node({ id, peer_address, state, status }, isOneOfSeveral) {
  const name = h("div.node-name", h("span.mono", id), isOneOfSeveral && badge(state), status?.leads_catalogue && h("span.tag", "leads the catalogue"));
  if (!status) {
    return h("div.node", { key: id }, name, empty(`No answer from ${peer_address}.`, muted("It catches up by itself when it is back.")));
  }
  const { replicas, leaders, replicas_behind: behind, repaired_entries: repaired, disk_bytes: used, disk_available_bytes: free } = status;
  const level = Math.max(replicas - behind, 0);
  const gauge = (label, text, share, tone) => h("div.gauge", muted(label), h("span", text), meter(label, share, tone));
  return h(
    "div.node",
    { key: id },
    name,
    gauge("Leads", `${count(leaders)} of ${counted(replicas, "shard")}`, leaders / (replicas || 1)),
    gauge(behind ? "Catching up" : "Up to date", `${count(level)} of ${counted(replicas, "replica")}`, replicas ? level / replicas : 1, behind ? "warn" : "good"),
    gauge("Disk", `${bytes(used)}, ${bytes(free)} free`, used / (used + free || 1), state === "disk full" && "bad"),
    facts([["Address", status.client_address], ["Version", status.version], ["Entries repaired", repaired > 0 && count(repaired)]]),
  );
}

function busiest(traffic) {
  const rows = traffic.data.streams.slice(0, BUSIEST_STREAMS);
  const columns = [["Stream", (row) => streamLink(row.name), "name"], ...trafficColumns(traffic)];
  const content = rows.length ? table(columns, rows, (row) => row.name) : empty("No stream had traffic in this time.");
  return card("Busiest streams", content, link(href(["streams"]), "All streams"));
}

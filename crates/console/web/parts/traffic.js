// The throughput and throttling of one stream, or of many together.

import { h } from "../lib/dom.js";
import { byteRate, rate } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { amend } from "../lib/route.js";
import { chart, sparkline } from "./chart.js";
import { card, loaded, muted, switcher } from "./widgets.js";

const RANGES = { "5m": "5 min", "1h": "1 hour", "1d": "1 day", "7d": "7 days" };
const rangeOf = ({ query }) => (Object.hasOwn(RANGES, query.range) ? query.range : "5m");

export function watchTraffic(route, subject, view) {
  return watch("Traffic", subject, { view: { ...view, range: rangeOf(route) }, everyMs: 2_500 });
}

export function trafficCard(title, route, source) {
  const charts = ({ total, start_ms: startMs, period_ms: periodMs }) => {
    const draw = (title, format, lines, base) => chart({ title, format, lines, base, startMs, periodMs });
    return h(
      "div.charts",
      draw("Bytes", byteRate, [["In", total.bytes_in, "first"], ["Out", total.bytes_out, "second"]], 1024),
      draw("Records", rate, [["In", total.records_in, "first"], ["Out", total.records_out, "second"]]),
      draw("Throttled", rate, [["Writes", total.writes_throttled, "alarm"], ["Reads", total.reads_throttled, "third"]]),
    );
  };
  return card(title, loaded(source, charts), switcher("Time range", RANGES, rangeOf(route), (range) => amend({ range })));
}

/** Table columns for rows that have a stream's `name`. */
export function trafficColumns({ data }) {
  const byName = new Map(data?.streams.map((stream) => [stream.name, stream]));
  const cell = (show) => (row) => (byName.has(row.name) ? show(byName.get(row.name)) : idle);
  const idle = muted("–");
  const throttled = ({ latest }) => latest.writes_throttled + latest.reads_throttled;
  return [
    ["Writes", cell((it) => sparkline(it.bytes_in))],
    ["In", cell((it) => byteRate(it.latest.bytes_in)), "number"],
    ["Out", cell((it) => byteRate(it.latest.bytes_out)), "number"],
    ["Throttled", cell((it) => (throttled(it) ? h("strong.alarming", rate(throttled(it))) : idle)), "number"],
  ];
}

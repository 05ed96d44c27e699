// The record browser: pages from a moment on, or the live tail.

import { nowMs } from "../lib/clock.js";
import { h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { keep, watch } from "../lib/live.js";
import { amend, numberIn } from "../lib/route.js";
import { field, input, timeInput } from "../parts/form.js";
import { recordTable } from "../parts/record.js";
import { cursorPager } from "../parts/table.js";
import { Tail } from "../parts/tail.js";
import { button, card, empty, loaded, muted, notice, switcher } from "../parts/widgets.js";

const MODES = { oldest: "From the oldest", time: "From a time", live: "Live tail" };
const FIRST_SEEK_MS = 5 * 60_000;
const LAST_TIME_MS = Date.UTC(9999, 11, 30);

export function recordsTab({ name: stream, may }, { query }) {
  if (!may.read) return card("Records", empty("Your key lacks the read right on this stream."));
  const shard = numberIn(query.shard);
  const fromMs = numberIn(query.from) < LAST_TIME_MS ? Number(query.from) : undefined;
  const mode = query.from === "live" ? "live" : fromMs === undefined ? "oldest" : "time";
  const startOf = (mode) => ({ oldest: null, time: nowMs() - FIRST_SEEK_MS, live: "live" })[mode];
  const onsubmit = (event) => {
    event.preventDefault();
    const { shard, time } = Object.fromEntries(new FormData(event.currentTarget));
    amend({ shard, after: null, ...(time && { from: new Date(time).getTime() }) });
  };
  const controls = h(
    "form.toolbar",
    { onsubmit },
    switcher("Start", MODES, mode, (mode) => amend({ from: startOf(mode), after: null })),
    mode === "time" && field("Local time", timeInput("time", { value: time(fromMs).replace(" ", "T") })),
    field("Shard", input("shard", { type: "number", min: 0, max: 999_999_999, placeholder: "all", value: shard })),
    button("Show", null, { type: "submit" }),
  );
  return [controls, mode === "live" ? live({ stream, shard }) : pages(stream, { shard, from_ms: fromMs, after: query.after })];
}

function pages(stream, view) {
  const source = watch("Records", { stream }, { view, everyMs: null });
  const where = view.shard === undefined ? "This stream" : `Shard ${view.shard}`;
  const none = view.from_ms === undefined && !view.after ? `${where} holds no records.` : `${where} has no records from there on.`;
  const content = ({ rows }) => [
    rows.length ? recordTable(stream, rows) : empty(none, muted("“Put record” adds one, and the live tail shows them as they come.")),
    cursorPager(view.after, source),
  ];
  return card("Records, the oldest first", loaded(source, content), button("Refresh", () => source.refresh()));
}

function live(request) {
  const tail = keep(`Tail${JSON.stringify(request)}`, () => new Tail(request));
  const { records, error, loading, paused, ended, hasGaps } = tail;
  const waiting = paused ? "Paused." : "Waiting for new records…";
  const content = [
    !paused && (error || loading) && loaded({ error }),
    ended && notice("", "This shard is closed and gets no more records. Clear “Shard” to follow the whole stream."),
    records.length ? recordTable(request.stream, records, (record) => (tail.focused = record)) : !error && !loading && !ended && empty(waiting),
  ];
  const gaps = hasGaps && muted("Some records were passed over. “From a time” shows them all.");
  return card("Records, the newest first", content, [gaps, button(paused ? "Resume" : "Pause", () => tail.togglePause())]);
}

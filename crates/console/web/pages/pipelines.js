// Delivery streams and triggers, with their errors.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, time } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { go, href, numberIn } from "../lib/route.js";
import { confirmDeletion } from "../parts/form.js";
import { numberedPager, table } from "../parts/table.js";
import { badge, button, card, command, empty, facts, lag, link, loaded, muted, needs, notice, streamLink, tags, tiles } from "../parts/widgets.js";

export const DELIVERIES = {
  kind: "Delivery",
  section: "deliveries",
  title: "Deliveries",
  noun: "delivery stream",
  target: "Destination",
  purpose: "One writes a stream's records to S3, a folder, OpenSearch, PostgreSQL or an HTTP endpoint:",
  example: "tristream delivery create NAME --stream STREAM --folder FOLDER",
};

export const TRIGGERS = {
  kind: "Trigger",
  section: "triggers",
  title: "Triggers",
  noun: "trigger",
  target: "Function",
  purpose: "One calls a function with a stream's records:",
  example: "tristream trigger create STREAM URL",
};

export function pipelinesPage({ kind, section, title, noun, target, purpose, example }, { query }) {
  const source = watch("Pipelines", { kind }, { view: { page: numberIn(query.page) }, everyMs: 3_000 });
  const problem = (row) => row.problems[0] ?? (row.last_failure && `Last failure: ${row.last_failure}`);
  const columns = [
    ["Name", (row) => [link(href([section, row.name]), row.name), problem(row) && h("div.problem", problem(row))], "name"],
    ["State", (row) => badge(row.state)],
    ["Stream", (row) => streamLink(row.stream), "name"],
    [target, (row) => row.target, "name"],
    ["Lag", (row) => lag(row.lag_ms), "number"],
    ["Delivered", (row) => count(row.delivered), "number"],
    ["Failed", (row) => count(row.failed), "number"],
  ];
  const none = empty(`There is no ${noun} to show.`, muted(purpose), command(example));
  const content = (page) => (page.total ? [table(columns, page.rows, (row) => row.name), numberedPager(page)] : none);
  return { title, body: h("section.card", loaded(source, content)) };
}

export function pipelinePage({ kind, section, title, noun, target }, name) {
  const source = watch("Pipeline", { kind, name });
  const remove = () =>
    confirmDeletion({
      noun,
      name,
      consequence: "What it has not delivered yet is not delivered.",
      remove: () => call("DeletePipeline", { kind, name }).then(() => go(href([section]))),
    });
  const body = (it) => [
    it.problems.map((problem) => notice("bad", h("strong", "Held up: "), problem)),
    it.last_failure && notice("warn", h("strong", "Last failure: "), it.last_failure),
    card("Progress", [
      tiles([["Lag", lag(it.lag_ms)], ["Delivered", count(it.delivered), " records"], ["Failed", count(it.failed), " records"]]),
      facts([
        ["Stream", streamLink(it.stream)],
        [target, it.target],
        ["Group", link(href(["streams", it.stream, "groups", it.group]), it.group)],
        ["Created", time(it.created_ms)],
        ["Tags", tags(it.tags)],
      ]),
    ]),
    card("Settings, without secrets", h("pre.data", { tabindex: 0, "aria-label": "Settings" }, JSON.stringify(it.settings, null, 2))),
  ];
  return {
    title: name,
    trail: [[title, [section]]],
    status: source.data && badge(source.data.state),
    actions: source.data && button("Delete", remove, { style: "danger", off: needs(source.data.may.delete, "admin") }),
    body: loaded(source, body),
  };
}

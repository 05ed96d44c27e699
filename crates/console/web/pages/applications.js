// SQL applications, with their errors.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, time } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { go, href, numberIn } from "../lib/route.js";
import { confirmDeletion, openForm } from "../parts/form.js";
import { numberedPager, table } from "../parts/table.js";
import { badge, button, card, command, empty, facts, lag, link, loaded, muted, needs, notice, streamLink, tiles } from "../parts/widgets.js";

const TITLE = "SQL applications";

/** Only a worker knows the lag. */
const lagOf = (it) => (it.state === "running" || it.state === "failing" ? lag(it.lag_ms) : muted("–"));

export function applicationsPage({ query }) {
  const source = watch("Applications", {}, { view: { page: numberIn(query.page) } });
  const columns = [
    ["Name", (row) => [link(href(["applications", row.name]), row.name), row.problem && h("div.problem", row.problem)], "name"],
    ["State", (row) => badge(row.state)],
    ["Reads", (row) => streamLink(row.stream), "name"],
    ["Lag", lagOf, "number"],
    ["Records", (row) => count(row.counts.records), "number"],
    ["Results", (row) => count(row.counts.results), "number"],
    ["Errors", (row) => count(row.counts.failed + row.counts.late), "number"],
  ];
  const example = command('tristream sql app create NAME "INSERT INTO results SELECT * FROM orders"');
  const none = empty("There is no SQL application to show.", muted("One runs a query without end, and writes its results to a stream:"), example);
  const content = (page) => (page.total ? [table(columns, page.rows, (row) => row.name), numberedPager(page)] : none);
  return { title: TITLE, body: h("section.card", loaded(source, content)) };
}

export function applicationPage(name) {
  const source = watch("Application", { name });
  return {
    title: name,
    trail: [[TITLE, ["applications"]]],
    status: source.data && badge(source.data.state),
    actions: source.data && actions(source.data),
    body: loaded(source, details),
  };
}

function details(it) {
  const { records, results, late, failed } = it.counts;
  return [
    it.problem && notice("bad", h("strong", "Held up: "), it.problem),
    it.state === "no worker" && notice("warn", "No worker runs it. Start one with ", h("code", "tristream sql worker"), "."),
    card("Progress", [
      tiles([["Lag", lagOf(it)], ["Records", count(records)], ["Results", count(results)], ["Late", count(late)], ["Failed", count(failed)]]),
      facts([
        ["Description", it.description || null],
        ["Reads", streamLink(it.stream)],
        ["Writes", it.outputs.map((output, at) => [at > 0 && ", ", streamLink(output)])],
        ["Late and failed records", link(href(["streams", it.error_stream, "records"]), `Browse ${it.error_stream}`)],
        ["Last worker", it.worker || null],
        ["Created", time(it.created_ms)],
      ]),
    ]),
    card("Code", h("pre.data", { tabindex: 0, "aria-label": "Code" }, it.code)),
  ];
}

function actions({ name, state, may }) {
  const [action, effect, done] =
    state === "stopped"
      ? ["Start", "It goes on where it left off, or from the oldest record if it has never run.", "Started"]
      : ["Stop", "It keeps its state, and can go on where it left off.", "Stopped"];
  const submit = () => call(`${action}Application`, { name }).then(() => `${done} application ${name}.`);
  const toggle = () => openForm({ title: `${action} ${name}`, action, fields: () => h("p", effect), submit });
  const remove = () =>
    confirmDeletion({
      noun: "application",
      name,
      consequence: "Its state and its own error stream go with it. Its results stay.",
      remove: () => call("DeleteApplication", { name }).then(() => go(href(["applications"]))),
    });
  const off = needs(may.manage, "admin");
  return [button(action, toggle, { off }), button("Delete", remove, { style: "danger", off })];
}

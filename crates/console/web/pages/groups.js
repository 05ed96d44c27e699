// A stream's consumer groups, with their owners and lag.

import { call } from "../lib/api.js";
import { nowMs } from "../lib/clock.js";
import { h } from "../lib/dom.js";
import { count, counted, time } from "../lib/format.js";
import { watch } from "../lib/live.js";
import { go, href, numberIn } from "../lib/route.js";
import { confirmDeletion, field, openForm, select, timeInput } from "../parts/form.js";
import { numberedPager, table } from "../parts/table.js";
import { badge, button, card, command, empty, lag, link, loaded, muted, needs, notice, shardLink, tiles } from "../parts/widgets.js";

const KINDS = { own: "Consumer group", kcl: "KCL application", managed: "Pipeline or application" };
/** Finding a group's lag reads each of its shards, so a list does it for only so many. */
const LISTED_SHARD_READS = 10_000;

export function groupsTab(stream, { path, query }) {
  const page = numberIn(query.page);
  return path[3] ? oneGroup(stream, path[3], page) : allGroups(stream, page);
}

function allGroups({ name: stream, may, open_shards: shards }, page) {
  const content = (groups) => {
    const measured = may.read ? groups.rows.slice(0, Math.max(1, LISTED_SHARD_READS / shards)) : [];
    const lagOf = (row) => {
      const group = measured.includes(row) && watch("Group", { stream, group: row.name }, { everyMs: 5_000 }).data;
      return group ? lag(group.lag_ms) : muted("–");
    };
    const columns = [
      ["Group", (row) => link(href(["streams", stream, "groups", row.name]), row.name), "name"],
      ["Kind", (row) => KINDS[row.kind]],
      ["Created", (row) => time(row.created_ms)],
      ["Members", (row) => count(row.member_count), "number"],
      ["Lag", lagOf, "number"],
    ];
    const none = empty("No group reads this stream.", muted("The first member makes its group:"), command(`tristream get ${stream} --group NAME --follow`));
    return groups.total ? [table(columns, groups.rows, (row) => `${row.kind} ${row.name}`), numberedPager(groups)] : none;
  };
  return card("Groups", loaded(watch("Groups", { stream }, { view: { page } }), content));
}

function oneGroup({ name: stream, may }, name, page) {
  const source = watch("Group", { stream, group: name }, { view: { page } });
  return loaded(source, (group) => {
    const off = group.kind === "kcl" ? "The KCL keeps its own checkpoints." : group.kind === "managed" && needs(may.delete, "admin");
    const actions = [button("Reset", () => reset(stream, group), { off }), button("Delete group", () => remove(stream, group), { style: "danger", off })];
    const figures = tiles([["Lag", lag(group.lag_ms)], ["Members", count(group.member_count)], ["Shards with no owner", count(group.unowned_shards)], ["Kind", KINDS[group.kind]]]);
    return [card(`Group ${name}`, figures, actions), card("Members", members(group)), card("Shards, the furthest behind first", shards(stream, group.page))];
  });
}

function members({ members, member_count: all }) {
  const columns = [["Member", (row) => row.name, "name"], ["Shards", (row) => count(row.shards), "number"]];
  const rest = all > members.length && muted(`And ${counted(all - members.length, "more member")}.`);
  return all ? [table(columns, members, (row) => row.name), rest] : empty("No member is connected, so nothing is being processed.");
}

function shards(stream, page) {
  const owner = (row) => (row.finished ? badge("finished") : row.waiting ? badge("waits for its parents") : (row.owner ?? badge("no owner")));
  const columns = [
    ["Shard", (row) => shardLink(stream, row.id)],
    ["Owner", owner, "name"],
    ["Checkpoint", (row) => (row.checkpoint ? h("span.mono", row.checkpoint) : muted("none yet"))],
    ["Lag", (row) => lag(row.lag_ms), "number"],
  ];
  return [table(columns, page.rows, (row) => row.id), numberedPager(page)];
}

function reset(stream, { name: group, kind }) {
  const starts = { Oldest: "The oldest record", Time: "A time", Latest: "The tip, skipping what is unprocessed" };
  const anHourAgo = time(nowMs() - 3_600_000).replace(" ", "T");
  openForm({
    title: `Reset group ${group}`,
    action: "Reset",
    style: "danger solid",
    fields: ({ to }) => [
      h("p", "Its checkpoints are replaced in every shard, and its members go on from there. Records may be processed again, or never."),
      kind === "managed" && notice("warn", "This group holds the progress of a pipeline or a SQL application."),
      field("Go on from", select("to", starts)),
      to === "Time" && field("Local time", timeInput("time", { value: anHourAgo })),
    ],
    submit: async ({ to, time }) => {
      await call("ResetGroup", { stream, group, to: to === "Time" ? { Time: new Date(time).getTime() } : to });
      return `Reset group ${group}.`;
    },
  });
}

function remove(stream, { name, kind }) {
  confirmDeletion({
    noun: "group",
    name,
    consequence: `Its checkpoints are lost${kind === "managed" ? ", and the pipeline or application that owns it loses its place" : ""}.`,
    remove: () => call("DeleteGroup", { stream, group: name }).then(() => go(href(["streams", stream, "groups"]))),
  });
}

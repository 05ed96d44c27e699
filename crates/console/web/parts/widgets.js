// The small pieces that every page is made of.

import { h } from "../lib/dom.js";
import { duration, sentence, time } from "../lib/format.js";
import { href } from "../lib/route.js";

const TONES = {
  good: ["ready", "active", "running", "open"],
  bad: ["down", "disk full", "failing", "no leader"],
  warn: ["catching up", "draining", "resharding", "deleting", "no worker", "no owner", "degraded"],
};

export const link = (address, ...content) => h("a", { href: address }, content);
export const streamLink = (name) => link(href(["streams", name]), name);
export const shardLink = (stream, id) => link(href(["streams", stream, "shards"], { shard: id }), `Shard ${id}`);
export const muted = (...content) => h("span.muted", content);
export const command = (text) => h("pre.command", text);
export const lag = (ms) => (ms ? duration(ms) : muted("none"));

export function badge(state) {
  return h("span.badge", { class: Object.keys(TONES).find((tone) => TONES[tone].includes(state)) }, state);
}

/** A button that is `off` says why, and keeps its place in the order of focus. */
export function button(label, onclick, { style, off, ...attributes } = {}) {
  const state = off ? { "aria-disabled": true, title: off } : { onclick };
  return h("button", { type: "button", class: style, ...state, ...attributes }, label);
}

export const needs = (allowed, right) => (allowed ? null : `Your key lacks the ${right} right for this.`);

/** One choice among a few, all in view. */
export function switcher(label, choices, chosen, choose) {
  const choice = ([value, text]) => button(text, () => choose(value), { "aria-pressed": value === chosen });
  return h("div.switcher", { role: "group", "aria-label": label }, Object.entries(choices).map(choice));
}

export function card(title, content, tools) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), h("div.tools", tools)), content);
}

/** Pairs of a name and a value. Those with no value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value !== null && value !== undefined && value !== false);
  return h("dl.facts", given.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))));
}

export function tiles(pairs) {
  return h("dl.tiles", pairs.map(([name, value, note]) => h("div", h("dt", name), h("dd", value, note && h("small", note)))));
}

export function tags(all) {
  const chip = ([key, value]) => h("span.tag", h("bdi", key), value && [" = ", h("bdi", value)]);
  return Object.keys(all ?? {}).length ? Object.entries(all).map(chip) : null;
}

export const meter = (label, share, tone) => h("progress", { class: tone, max: 1, value: share, "aria-label": label });
export const empty = (headline, ...advice) => h("div.empty", h("p", headline), advice);
export const notice = (tone, ...content) => h("div.notice", { class: tone, role: tone === "bad" ? "alert" : "status" }, content);

/** `show(data)` once there is some, and otherwise why there is none. */
export function loaded({ data, error, dataAtMs }, show) {
  const why = error && `${sentence(error.message)}${error.transient ? " The console keeps trying." : ""}`;
  // The shell says it once for the whole page when the gateway is gone.
  const stale = data && error && error.kind !== "Unreachable" && notice("warn", `${why} This is from ${time(dataAtMs)}.`);
  return [stale, data ? show(data) : error ? notice("bad", why) : h("div.loading", "Loading…")];
}

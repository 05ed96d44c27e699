// What surrounds every page: the sections, the caller's key, and warnings about the whole cluster.

import { h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { forgetKey } from "../lib/key.js";
import { forgetAll } from "../lib/live.js";
import { href } from "../lib/route.js";
import { button, link, muted, notice } from "./widgets.js";

const SECTIONS = [
  ["", "Overview", "M3 3h6v6H3zM11 3h6v6h-6zM3 11h6v6H3zM11 11h6v6h-6z"],
  ["streams", "Streams", "M2 5q4-3 8 0t8 0M2 10q4-3 8 0t8 0M2 15q4-3 8 0t8 0"],
  ["deliveries", "Deliveries", "M10 2v10M6 8l4 4 4-4M3 12v5h14v-5"],
  ["triggers", "Triggers", "M11 2 4 11h5l-1 7 8-10h-5z"],
  ["applications", "SQL applications", "M3 5l5 5-5 5M10 15h7"],
];

const brand = () => h("div.brand", h("img", { src: import.meta.resolve("../icon.svg"), alt: "", width: 28, height: 28 }), "Tristream");

function signOut() {
  forgetKey();
  forgetAll();
}

function caller({ key }) {
  if (!key) return h("div.caller", h("strong", "No access keys"), muted("Any program on this machine may use the cluster."));
  return h("div.caller", h("strong", key.label || key.id), muted(key.grants.join(" ") || "no grants"), button("Sign out", signOut));
}

function warning({ data, error, dataAtMs }) {
  if (error) {
    const advice = "The console keeps trying. The gateways of the other zones serve it too.";
    return notice("bad", h("strong", "This gateway does not answer. "), `What you see is from ${time(dataAtMs)}. ${advice}`);
  }
  const effect = "It can serve no reads or writes until a second zone is back. Acknowledged records stay on disk.";
  return !data.has_majority && notice("bad", h("strong", "This gateway reaches no majority of the zones. "), effect);
}

/** A page is `{title, body}`, and perhaps the `trail` that leads to it, a `status` and its `actions`. */
export function shell({ title, trail = [], status, actions, body }, route, session, busy) {
  const section = ([path, label, icon]) => {
    const current = path === (route.path[0] ?? "") && "page";
    const drawing = h("svg", { viewBox: "0 0 20 20", "aria-hidden": true }, h("path", { d: icon }));
    return h("a", { href: href([path]), "aria-current": current }, drawing, label);
  };
  const crumbs = trail.map(([label, path]) => [link(href(path), label), muted(" / ")]);
  const heading = h("div.title", crumbs, h("h1", { tabindex: -1 }, title), status);
  return h(
    "div.shell",
    button("Skip to the content", () => document.querySelector("h1").focus(), { style: "skip" }),
    h("aside", brand(), h("nav", { "aria-label": "Sections" }, SECTIONS.map(section)), caller(session.data)),
    h(
      "main",
      { "aria-busy": busy },
      warning(session),
      h("div.page", { key: route.path.slice(0, 2).join("/") }, h("header", heading, h("div.tools", actions)), body),
    ),
  );
}

/** For a caller that is not admitted yet. */
export function bareShell({ title, body }, busy) {
  return h("main.bare", { key: title, "aria-busy": busy }, brand(), h("div.card", h("h1", { tabindex: -1 }, title), body));
}

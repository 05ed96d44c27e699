// Chooses the page for the address, and draws it whenever something changes.

import { render } from "./lib/dom.js";
import { forgetKey, holdsKey } from "./lib/key.js";
import { isLoading, sweep, watch } from "./lib/live.js";
import { onRedraw } from "./lib/redraw.js";
import { currentRoute, href } from "./lib/route.js";
import { applicationPage, applicationsPage } from "./pages/applications.js";
import { overviewPage } from "./pages/overview.js";
import { DELIVERIES, TRIGGERS, pipelinePage, pipelinesPage } from "./pages/pipelines.js";
import { signInPage } from "./pages/sign-in.js";
import { streamPage } from "./pages/stream.js";
import { streamsPage } from "./pages/streams.js";
import { closeDialog } from "./parts/dialog.js";
import { bareShell, shell } from "./parts/shell.js";
import { empty, link, loaded } from "./parts/widgets.js";

const app = document.getElementById("app");
let whySignedOut = null;

function pageFor(route, session) {
  const [section, name] = route.path;
  const pipelines = [DELIVERIES, TRIGGERS].find((kind) => kind.section === section);
  if (pipelines) return name ? pipelinePage(pipelines, name) : pipelinesPage(pipelines, route);
  if (section === "applications") return name ? applicationPage(name) : applicationsPage(route);
  if (section === "streams") return name ? streamPage(name, route) : streamsPage(route, session);
  if (!section) return overviewPage(route, session);
  return { title: "No such page", body: empty("The console has no page at this address.", link(href([]), "Go to the overview")) };
}

function draw() {
  const session = watch("Session", {}, { patienceMs: 15_000 });
  let page, view;
  if (session.data) {
    const route = currentRoute();
    whySignedOut = null;
    page = pageFor(route, session.data);
    view = (busy) => shell(page, route, session, busy);
  } else if (session.error?.kind === "Unauthenticated") {
    if (holdsKey()) whySignedOut = session.error.message;
    forgetKey();
    closeDialog();
    page = signInPage(whySignedOut);
  } else {
    page = { title: "Connecting", body: loaded(session) };
  }
  sweep();
  render(app, view ? view(isLoading()) : bareShell(page, isLoading()));
  document.title = `${page.title} · Tristream`;
  // Whatever had the focus went with the last page. A keyboard goes on from the top of this one.
  if (document.activeElement === document.body) {
    (app.querySelector("[autofocus]") ?? app.querySelector("h1")).focus({ preventScroll: true });
  }
}

const pathOf = (url) => url.split("?")[0];

onRedraw(draw);
addEventListener("hashchange", ({ oldURL, newURL }) => {
  if (pathOf(oldURL) !== pathOf(newURL)) {
    closeDialog();
    scrollTo(0, 0);
  }
  draw();
});
addEventListener("keydown", (event) => {
  const search = app.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.closest("input, textarea, select, dialog")) {
    event.preventDefault();
    search.focus();
  }
});
draw();

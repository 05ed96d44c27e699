// Asks for an access key.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { canSign, holdKey, importKey } from "../lib/key.js";
import { forgetAll } from "../lib/live.js";
import { redraw } from "../lib/redraw.js";
import { field, input } from "../parts/form.js";
import { button, command, notice } from "../parts/widgets.js";

const KEY = /^([\w.-]+):(\S+)$/;
let refusal = null;

async function signIn(event) {
  event.preventDefault();
  const [, id, secret] = KEY.exec(new FormData(event.currentTarget).get("key").trim()) ?? [];
  try {
    if (!id) throw new Error("an access key is its id, a colon and its secret");
    const key = await importKey(id, secret);
    await call("Session", {}, { key });
    refusal = null;
    holdKey(key);
    forgetAll();
  } catch (error) {
    refusal = sentence(error.message);
    redraw();
  }
}

export function signInPage(whySignedOut) {
  if (!canSign) {
    const why = "This page came over the network without TLS, so anyone on the way could change it and take your key.";
    const advice = h("p", "Serve the client port with TLS, or reach it through a tunnel and open http://localhost:4567:");
    return { title: "Sign in over TLS", body: [notice("warn", why), advice, command(`ssh -L 4567:localhost:${location.port || 80} ${location.hostname}`)] };
  }
  const problem = refusal ?? (whySignedOut && `You were signed out: ${whySignedOut}.`);
  const hint = ["As in ", h("code", "admin.key"), ". The secret stays in this tab and is never sent."];
  const key = input("key", { type: "password", placeholder: "ID:SECRET", required: true, autofocus: true });
  const send = button("Sign in", null, { type: "submit", style: "primary" });
  return { title: "Sign in", body: h("form", { onsubmit: signIn }, field("Access key", key, hint), problem && notice("bad", problem), send) };
}

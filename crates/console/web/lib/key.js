// Signs each call with the access key. The secret is never sent or stored: it lives in this page's memory, in a
// form that no script can read back. The tab keeps the last token, so that a reload works while that is valid.

import { hex, utf8 } from "./bytes.js";
import { nowMs } from "./clock.js";

const STORED_TOKEN = "tristream-token";
let held = null;

/** Browsers sign only on a page that nobody on the way can have changed: over TLS, or from loopback. */
export const canSign = isSecureContext;

export async function importKey(id, secret) {
  const hmac = await crypto.subtle.importKey("raw", utf8(secret), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  return { id, hmac };
}

export async function sign({ id, hmac }) {
  const claim = `${id}:${Math.floor(nowMs() / 1000)}`;
  return `Tristream ${claim}:${hex(new Uint8Array(await crypto.subtle.sign("HMAC", hmac, utf8(claim))))}`;
}

/** `null` if there is nothing to show. */
export async function token() {
  const key = held;
  if (!key) return withStorage((storage) => storage.getItem(STORED_TOKEN));
  const signed = await sign(key);
  if (key === held) withStorage((storage) => storage.setItem(STORED_TOKEN, signed));
  return signed;
}

export function holdKey(key) {
  held = key;
}

export const holdsKey = () => held !== null;

export function forgetKey() {
  held = null;
  withStorage((storage) => storage.removeItem(STORED_TOKEN));
}

/** A browser that blocks storage only has to sign in again after a reload. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

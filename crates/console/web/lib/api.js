// Calls the gateway that served this page.

import { setClock } from "./clock.js";
import { sign, token } from "./key.js";

/** The gateway itself answers within 30 seconds. */
const PATIENCE_MS = 45_000;
/** A stream of lines has a heartbeat every 5 seconds. */
const LONGEST_SILENCE_MS = 20_000;
const WRONG_CLOCK_MS = 60_000;

class CallError extends Error {
  constructor({ kind, message, transient }) {
    super(message);
    Object.assign(this, { kind, transient });
  }
}

function asCallError(error) {
  if (error instanceof CallError) return error;
  return new CallError({ kind: "Unreachable", message: "the gateway does not answer", transient: true });
}

async function send(name, request, signal, key, mayRepeat = true) {
  const authorization = await (key ? sign(key) : token());
  const headers = { "content-type": "application/json", "x-tristream-console": "1", ...(authorization && { authorization }) };
  const body = JSON.stringify(request);
  const response = await fetch(`/console/api/${name}`, { method: "POST", headers, body, signal });
  const clusterMs = Number(response.headers.get("x-tristream-time"));
  const signedByWrongClock = clusterMs > 0 && setClock(clusterMs) > WRONG_CLOCK_MS && authorization;
  if (response.ok) return response;
  if (response.status === 401 && signedByWrongClock && mayRepeat) return send(name, request, signal, key, false);
  throw new CallError((await response.json()).error);
}

/** With `key`, it signs with that one and not with the one that is held. */
export async function call(name, request = {}, { signal, key, patienceMs = PATIENCE_MS } = {}) {
  const ending = AbortSignal.any([AbortSignal.timeout(patienceMs), signal].filter(Boolean));
  try {
    return await (await send(name, request, ending, key)).json();
  } catch (error) {
    throw asCallError(error);
  }
}

/** Yields each line of the reply. It never just ends: the caller stops, or it throws. */
export async function* callForLines(name, request, signal) {
  const hangUp = new AbortController();
  const awaitSilence = () => setTimeout(() => hangUp.abort(), LONGEST_SILENCE_MS);
  let silence = awaitSilence();
  try {
    const response = await send(name, request, AbortSignal.any([signal, hangUp.signal]));
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let unfinished = ""; ; ) {
      const { value, done } = await reader.read();
      if (done) throw new Error("the reply broke off");
      clearTimeout(silence);
      silence = awaitSilence();
      const lines = (unfinished + value).split("\n");
      unfinished = lines.pop();
      for (const line of lines.map((text) => JSON.parse(text))) {
        if (line.error) throw new CallError(line.error);
        yield line;
      }
    }
  } catch (error) {
    throw asCallError(error);
  } finally {
    clearTimeout(silence);
    hangUp.abort();
  }
}

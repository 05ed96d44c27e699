// Keeps fresh whatever the page now shows. A view asks for its data while it is drawn, and what no view asks
// for any more is stopped.

import { call } from "./api.js";
import { nowMs } from "./clock.js";
import { redraw } from "./redraw.js";

const EVERY_MS = 2_000;
/** A slow call is repeated less often, so that an open console costs the cluster little. */
const REST_PER_WORK = 4;
const LONGEST_REST_MS = 30_000;

const kept = new Map();
const wanted = new Set();

/** Holds what `start()` gives for as long as each drawing asks for `id`, and then calls its `stop()`. */
export function keep(id, start) {
  wanted.add(id);
  if (!kept.has(id)) kept.set(id, start());
  return kept.get(id);
}

/** After each drawing. */
export function sweep() {
  for (const [id, thing] of kept) {
    if (wanted.has(id)) continue;
    thing.stop();
    kept.delete(id);
  }
  wanted.clear();
}

/**
 * The call's latest `{data, error, loading}`. `view` is the part of the request that only pages or sorts:
 * when it changes, the old data stays until the new has come. With `everyMs: null` it is asked once.
 */
export function watch(name, subject, { view = {}, ...options } = {}) {
  const source = keep(name + JSON.stringify(subject), () => new Source(name, options));
  source.ask({ ...subject, ...view });
  return source;
}

export const isLoading = () => [...kept.values()].some((thing) => thing.loading);

/** After a change. */
export function refresh() {
  kept.forEach((thing) => thing.refresh?.());
}

/** When the caller changes, nothing that the last one saw may stay. */
export function forgetAll() {
  sweep();
  redraw();
}

class Source {
  data = null;
  error = null;
  loading = true;
  dataAtMs = 0;
  #request;
  #asking;
  #timer;

  constructor(name, { everyMs = EVERY_MS, patienceMs }) {
    Object.assign(this, { name, everyMs, patienceMs });
  }

  ask(request) {
    if (JSON.stringify(request) === JSON.stringify(this.#request)) return;
    this.#request = request;
    this.loading = true;
    this.refresh();
  }

  stop() {
    this.#asking?.abort();
    clearTimeout(this.#timer);
  }

  async refresh() {
    this.stop();
    const { signal } = (this.#asking = new AbortController());
    const began = performance.now();
    const outcome = await call(this.name, this.#request, { signal, patienceMs: this.patienceMs }).then(
      (data) => ({ data, error: null, dataAtMs: nowMs() }),
      // What was known still helps during an outage, unless it answers another request.
      (error) => ({ error, data: error.transient && !this.loading ? this.data : null }),
    );
    if (signal.aborted) return;
    Object.assign(this, outcome, { loading: false });
    redraw();
    if (this.error?.transient) {
      this.#rest(EVERY_MS);
    } else if (this.everyMs && this.error?.kind !== "Unauthenticated") {
      this.#rest(Math.max(this.everyMs, Math.min(REST_PER_WORK * (performance.now() - began), LONGEST_REST_MS)));
    }
  }

  #rest(ms) {
    this.#timer = setTimeout(() => (document.hidden ? this.#rest(EVERY_MS / 4) : this.refresh()), ms);
  }
}

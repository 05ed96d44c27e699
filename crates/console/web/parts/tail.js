// Follows a stream's newest records, and takes it up again after a failure.

import { callForLines } from "../lib/api.js";
import { redraw } from "../lib/redraw.js";

const KEPT_RECORDS = 100;
const RETRY_MS = 1_000;

export class Tail {
  /** The newest first. */
  records = [];
  error = null;
  loading = true;
  paused = false;
  ended = false;
  /** Some records since it began were never shown. */
  hasGaps = false;
  /** It stays in the list however old it gets, or the focus would be lost with it. */
  focused = null;
  #following;

  constructor(request) {
    this.request = request;
    this.#follow();
  }

  stop() {
    this.#following.abort();
  }

  togglePause() {
    this.paused = !this.paused;
    this.hasGaps ||= !this.paused;
    this.loading = !this.paused;
    this.stop();
    if (!this.paused) this.#follow();
    redraw();
  }

  async #follow() {
    const { signal } = (this.#following = new AbortController());
    while (!signal.aborted) {
      try {
        for await (const line of callForLines("Tail", this.request, signal)) {
          this.#take(line);
          if (this.ended) return;
        }
      } catch (error) {
        if (signal.aborted) return;
        Object.assign(this, { error, loading: false, hasGaps: this.hasGaps || !this.loading });
        redraw();
        if (!error.transient) return;
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  #take({ rows, sampled = false, ended = false }) {
    const all = [...rows.reverse(), ...this.records];
    const records = all.filter((record, at) => at < KEPT_RECORDS || record === this.focused);
    Object.assign(this, { records, ended, error: null, loading: false, hasGaps: this.hasGaps || sampled });
    redraw();
  }
}

// The cluster's time, which every reply carries.

let aheadMs = 0;

export const nowMs = () => Date.now() + aheadMs;

/** Returns by how much the clock was corrected. */
export function setClock(clusterMs) {
  const correction = clusterMs - nowMs();
  aheadMs += correction;
  return Math.abs(correction);
}

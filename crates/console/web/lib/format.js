// Numbers, sizes and times, as people read them.

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3, notation: "compact" });
const SIZES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SPANS = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];

export const count = (number) => WHOLE.format(number);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const rate = (number) => `${COMPACT.format(number)}/s`;
export const byteRate = (number) => `${bytes(number)}/s`;
export const percent = (share) => `${SHORT.format(100 * share)}%`;
export const shardId = (number) => `shardId-${String(number).padStart(12, "0")}`;
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}${/[.?!]$/.test(text) ? "" : "."}`;

export function bytes(number) {
  const unit = Math.min(Math.floor(Math.log2(Math.max(number, 1)) / 10), SIZES.length - 1);
  return `${(unit ? SHORT : WHOLE).format(number / 1024 ** unit)} ${SIZES[unit]}`;
}

export function duration(ms) {
  const [unit, size] = SPANS.find(([, size]) => ms >= size) ?? ["ms", 1];
  return `${Number((ms / size).toFixed(ms < 10 * size ? 1 : 0))} ${unit}`;
}

/** In the browser's time zone, as `2026-01-31 09:00:00.000` cut to `length`. */
export function time(ms, length = 19) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return local.toISOString().replace("T", " ").slice(0, length);
}

// The address after `#` says all that a page shows, so any view can be linked to.

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function currentRoute() {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/);
  return { path: path.split("/").filter(Boolean).map(decode), query: Object.fromEntries(new URLSearchParams(query)) };
}

export function href(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return `#/${path.map(encodeURIComponent).join("/")}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/** This page, with some of its query changed. */
export function amended(changes) {
  const { path, query } = currentRoute();
  return href(path, { ...query, ...changes });
}

export const go = (address) => location.assign(address);
export const amend = (changes) => location.replace(amended(changes));

/** A whole number from the query, or `undefined`. */
export const numberIn = (text) => (/^\d{1,15}$/.test(text ?? "") ? Number(text) : undefined);

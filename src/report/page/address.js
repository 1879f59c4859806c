// What the reader has chosen lives in the URL, so that it can be shared and gone back from.

const FILTERS = ["client", "topic", "since", "until"];
/** Each of these opens the dialog. */
const NO_DETAIL = { stall: "", incident: "", fault: "", pause: "" };

/** @type {(name: string) => string} */
function chosen(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

/** An empty value removes its parameter. @type {(changes: Record<string, string>) => void} */
function choose(changes) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  history.pushState(null, "", url);
}

/** Reads a time, a time of `now`'s day, or how long ago. NaN if it is none. @type {(text: string, now: number) => number} */
function timeOf(text, now) {
  const ago = /^(\d+)\s*([smhd])$/.exec(text);
  const unit = /** @type {Record<string, number>} */ ({ s: 1e3, m: 60e3, h: 3600e3, d: 86400e3 });
  if (ago) return now - Number(ago[1]) * unit[ago[2]];
  const dated = /^\d\d:\d\d/.test(text) ? new Date(now).toISOString().slice(0, 11) + text : text.replace(" ", "T");
  return /^\d{4}-/.test(dated) ? Date.parse(/Z|[+-]\d\d:\d\d$/.test(dated) ? dated : `${dated}Z`) : Number.NaN;
}

/** @type {(summary: Summary) => Stretch} */
function stretchOf({ filter, first, now }) {
  const to = Math.min(Date.parse(filter.until ?? now), Date.parse(now));
  return { from: Math.min(Math.max(Date.parse(filter.since ?? first ?? now), Date.parse(first ?? now)), to - 1), to };
}

/** @type {(item: { start: string, duration_ms: number }) => Stretch} */
function lasted({ start, duration_ms }) {
  return { from: Date.parse(start), to: Date.parse(start) + duration_ms };
}

/** @type {(a: Stretch, b: Stretch) => boolean} */
function overlap(a, b) {
  return a.from <= b.to && b.from <= a.to;
}

/** Whether what is shown ends now. If it ends earlier, so does its `now`. @type {(summary: Summary) => boolean} */
function isPresent({ filter, now }) {
  return embedded === null && (filter.until === null || Date.parse(filter.until) > Date.parse(now));
}

// What the reader has chosen lives in the URL, so that it can be shared and gone back from.

const FILTERS = ["client", "topic", "around", "since", "until"];
/** Each of these opens the dialog. */
const NO_DETAIL = { stall: "", lane: "", fault: "", pause: "" };
const FIRST_PAGES = { offset: "", stalls: "", waits: "", errors: "" };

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

/**
 * The first and last moment of a time as people type it, for a saved report, which has no proxy to read it.
 * A time of day is the latest among the `events`, or else the nearest.
 * @type {(typed: string, events: Stretch, now: number) => Stretch}
 */
function momentsOf(typed, events, now) {
  const text = typed.trim().replace(/^\[([^\]]*).*/, "$1").toUpperCase();
  const [, count, unit] = /^-?(\d+)\s*([SMHD])[A-Z ]*$/.exec(text) ?? [];
  const [, date, time, offset] = /^(\d{4}-\d\d-\d\d)?[T ]?(\d?\d:\d\d(?::\d\d(?:[.,]\d+)?)?)? ?(?:Z|UTC|([+-]\d\d:?\d\d))?$/.exec(text) ?? [];
  const clockTime = (time ?? "00:00").replace(",", ".").replace(/^\d:/, "0$&");
  let from = count ? now - Number(count) * ({ S: 1e3, M: 60e3, H: 3600e3 }[unit] ?? DAY_MS) : Date.parse(`${date ?? "1970-01-01"}T${clockTime}${offset ?? "Z"}`);
  if (!(count || date || time) || Number.isNaN(from)) throw new Error(`'${typed}' is neither a time, such as 14:03 or 2026-01-05 14:03+0100, nor how long ago, such as 15m.`);
  if (time && !date) {
    from = events.to - ((events.to - from) % DAY_MS);
    if (events.from - from > from + DAY_MS - events.to) from += DAY_MS;
  }
  return { from, to: date && !time ? from + DAY_MS - 1 : from };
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

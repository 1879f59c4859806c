// What the reader has chosen lives in the URL, so that it can be shared and gone back from.

const FILTERS = ["client", "topic", "since", "until"];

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

/** Reads a time, or how long ago. NaN if it is neither. @type {(text: string, now: number) => number} */
function timeOf(text, now) {
  const ago = /^(\d+)\s*([smhd])$/.exec(text.trim());
  const unit = /** @type {Record<string, number>} */ ({ s: 1e3, m: 60e3, h: 3600e3, d: 86400e3 });
  if (ago) return now - Number(ago[1]) * unit[ago[2]];
  return /^\d{4}-/.test(text) ? Date.parse(/Z|[+-]\d\d:\d\d$/.test(text) ? text : `${text}Z`) : Number.NaN;
}

/** @type {(summary: Summary) => Stretch} */
function stretchOf({ filter, first, now }) {
  const to = Math.min(Date.parse(filter.until ?? now), Date.parse(now));
  return { from: Math.min(Math.max(Date.parse(filter.since ?? first ?? now), Date.parse(first ?? now)), to - 1), to };
}

/**
 * A report has no proxy to ask, so its filters only hide rows.
 * @type {(overview: Overview) => Overview}
 */
function narrowed(overview) {
  if (!FILTERS.some(chosen)) return overview;
  const filter = { ...overview.summary.filter };
  for (const name of /** @type {const} */ (["since", "until"])) {
    if (!chosen(name)) continue;
    const time = timeOf(chosen(name), Date.parse(overview.summary.now));
    if (Number.isNaN(time)) throw new Error(`'${chosen(name)}' is neither a time, such as 2026-01-05T10:00:00Z, nor how long ago, such as 15m.`);
    filter[name] = new Date(time).toISOString();
  }
  const summary = { ...overview.summary, filter };
  const { from, to } = stretchOf(summary);
  const [client, topic] = [chosen("client"), chosen("topic")];
  /** @type {(clients: { client_id?: string }[], topics: (string | null)[], start?: number, end?: number) => boolean} */
  const passes = (clients, topics, start = from, end = to) =>
    (!client || clients.some((each) => (each.client_id ?? client) === client)) &&
    (!topic || topics.some((each) => (each ?? topic) === topic)) && start <= to && end >= from;
  /** @type {<T>(page: Page<T>, wanted: (item: T) => boolean) => Page<T>} */
  const only = (page, wanted) => ({ items: page.items.filter(wanted), total: page.items.filter(wanted).length });
  return {
    ...overview,
    summary,
    findings: only(overview.findings, (each) => passes([each], [each.topic])),
    incidents: only(overview.incidents, (each) => passes(each.clients, each.partitions.items.map(([name]) => name), Date.parse(each.start), Date.parse(each.end))),
    clients: only(overview.clients, (each) => passes([each], [null])),
    partitions: only(overview.partitions, (each) => passes(each.clients, [each.topic])),
    stalls: only(overview.stalls, (each) => passes([each], [each.topic], Date.parse(each.start), Date.parse(each.start) + each.duration_ms)),
  };
}

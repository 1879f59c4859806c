// A report has no proxy to ask, so it filters its own lists, and works its figures out again from them.

/** @type {(summary: Summary) => Summary["filter"]} */
function chosenTimes(summary) {
  const filter = { ...summary.filter };
  for (const name of /** @type {const} */ (["since", "until"])) {
    if (!chosen(name)) continue;
    const time = timeOf(chosen(name).trim(), Date.parse(summary.now));
    if (Number.isNaN(time)) throw new Error(`'${chosen(name)}' is neither a time, such as 2026-01-05T10:00:00Z, nor how long ago, such as 15m.`);
    filter[name] = new Date(time).toISOString();
  }
  if (filter.since && filter.until && filter.since > filter.until) {
    throw new Error(`Since (${filter.since}) is after Until (${filter.until}), so nothing can match; swap them.`);
  }
  return filter;
}

/** @type {<T>(page: Page<T>, wanted: (item: T) => boolean) => Page<T>} */
function only(page, wanted) {
  const items = page.items.filter(wanted);
  return { items, total: items.length };
}

/** As it stood at that time. @type {<T extends Pause | Stall>(item: T, to: number) => T} */
function cutAt(item, to) {
  const { from, to: end } = lasted(item);
  if (end <= to) return item;
  let left = to - from;
  const charges = ("charges" in item ? item.charges : []).map((charge) => ({ ...charge, ms: Math.min(charge.ms, (left -= charge.ms) + charge.ms) }));
  return { ...item, duration_ms: to - from, state: item.state ?? "confirmed", charges: charges.filter((charge) => charge.ms > 0), story: "it was not over yet", advice: null };
}

/** @type {(client: Client, pauses: Pause[]) => Client} */
function refigured(client, pauses) {
  const own = pauses.filter((pause) => isSameClient(pause, client));
  const lengths = own.map((pause) => pause.duration_ms);
  return {
    ...client,
    pauses: own.length,
    paused_ms: lengths.reduce((sum, millis) => sum + millis, 0),
    longest_pause_ms: own.length ? Math.max(...lengths) : null,
    open_pause_ms: own.find((pause) => pause.state)?.duration_ms ?? null,
    charged_ms: byParty(own.flatMap((pause) => pause.charges)),
    longest_gap_ms: null,
    records_unacknowledged: own.reduce((sum, pause) => sum + pause.records_unacknowledged, 0),
  };
}

/** @type {(clients: Client[]) => Page<App>} */
function appsOf(clients) {
  const items = [...new Set(clients.map((client) => client.app))].map((app) => {
    const own = clients.filter((client) => client.app === app);
    return { app, clients: own.length, worst: own[0] };
  });
  return { items, total: items.length };
}

/** @type {(overview: Overview) => Overview} */
function filtered(overview) {
  const verdict = "A saved report cannot judge a part of itself. For the verdict on this, give these filters to leaderlens report.";
  const summary = { ...overview.summary, verdict, next_step: null, filter: chosenTimes(overview.summary) };
  const [client, topic, stretch] = [chosen("client"), chosen("topic"), stretchOf(summary)];
  /** @type {(clients: { client_id?: string }[], topics: (string | null)[], during?: Stretch) => boolean} */
  const passes = (clients, topics, during = stretch) =>
    (!client || clients.some((each) => (each.client_id ?? client) === client)) &&
    (!topic || topics.some((each) => (each ?? topic) === topic)) && overlap(during, stretch);
  /** @type {(start: string, end: string | null) => Stretch} */
  const during = (start, end) => ({ from: Date.parse(start), to: Date.parse(end ?? summary.now) });
  const [stalls, waits] = [overview.stalls, overview.waits].map((page) => only(page, (each) => passes([each], [each.topic], lasted(each))));
  const isOfTopic = (/** @type {Pause} */ pause) => [...stalls.items, ...waits.items].some((each) => isSameClient(each, pause) && overlap(lasted(each), lasted(pause)));
  const pauses = only(overview.pauses, (each) => passes([each], [null], lasted(each)) && (!topic || isOfTopic(each)));
  const end = summary.filter.until ? stretch.to : Infinity;
  pauses.items = pauses.items.map((each) => cutAt(each, end));
  for (const page of [stalls, waits]) page.items = page.items.map((each) => cutAt(each, end));
  const clients = only(overview.clients, (each) => passes([each], [null])).items.map((each) => refigured(each, pauses.items)).sort((a, b) => b.paused_ms - a.paused_ms);
  const partitions = only(overview.partitions, (each) => passes(each.clients, [each.topic])).items.map((partition) => {
    const own = stalls.items.filter((stall) => stall.topic === partition.topic && stall.partition === partition.partition);
    const times = own.map((stall) => /** @type {[string, number]} */ ([stall.start, stall.duration_ms]));
    return { ...partition, stall_times: times, longest_stall_ms: own[0]?.duration_ms ?? null, error_times: client ? [] : partition.error_times };
  });
  return {
    ...overview, witness: null, summary, stalls, waits, pauses,
    findings: only(overview.findings, (each) => passes([each], [each.topic], during(each.raised, each.cleared))),
    incidents: only(overview.incidents, (each) => passes(each.clients, each.partitions.items.map(([name]) => name), during(each.start, each.end))),
    faults: only(overview.faults, (each) => overlap(during(each.start, each.end), stretch)),
    clients: { items: clients, total: clients.length },
    apps: appsOf(clients),
    partitions: { items: partitions, total: partitions.length },
  };
}

/** Does what the API's `find` and `offset` do. @type {(overview: Overview) => Overview} */
function searched(overview) {
  const text = chosen("find").trim().toLowerCase().replace(/\/$/, "");
  const [, part = text, index] = /^(.*)\/(\d+)$/.exec(text) ?? [];
  /** @type {(item: { topic: string | null, name?: string, partition: number | null }) => boolean} */
  const found = ({ topic, name, partition }) => (topic ?? name ?? "").toLowerCase().includes(part) && (!index || Number(index) === partition);
  const { items, total } = only(overview.partitions, found);
  const lists = text ? { stalls: only(overview.stalls, found), waits: only(overview.waits, found) } : {};
  return { ...overview, ...lists, partitions: { items: items.slice(Number(chosen("offset"))), total } };
}

/** @type {(overview: Overview) => Overview} */
function narrowed(overview) {
  return searched(FILTERS.some(chosen) ? filtered(overview) : overview);
}

/** Says which lists the report holds only the first of. @type {(overview: Overview) => string} */
function omissions(overview) {
  const lists = { pause: overview.pauses, stall: overview.stalls, wait: overview.waits, fault: overview.faults, client: overview.clients, partition: overview.partitions };
  const cut = Object.entries(lists).filter(([, { items, total }]) => total > items.length);
  const parts = cut.map(([noun, { items, total }]) => `${items.length.toLocaleString("en")} of ${counted(total, noun)}`);
  return parts.length ? `This report lists only ${parts.join(", ")}, and its filters see only those. For the rest, give filters to leaderlens report.` : "";
}

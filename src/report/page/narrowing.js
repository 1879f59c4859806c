// A report has no proxy to ask, so it filters its own lists, and works its figures out again from them.

const AROUND_MS = 300e3;

/** @type {(summary: Summary) => Summary["filter"]} */
function chosenTimes(summary) {
  const [filter, events] = [{ ...summary.filter }, stretchOf(summary)];
  const read = (/** @type {string} */ name, near = events) => (chosen(name) ? momentsOf(chosen(name), near, events.to) : undefined);
  const around = read("around");
  const margin = around?.from === around?.to ? AROUND_MS : 0;
  const since = read("since")?.from ?? (around && around.from - margin);
  const until = read("until", since ? { from: since, to: since } : events)?.to ?? (around && around.to + margin);
  if (since) filter.since = new Date(since).toISOString();
  if (until) filter.until = new Date(until).toISOString();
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
    const sum = (/** @type {keyof ErrorCounts} */ name) => own.reduce((all, client) => all + client[name], 0);
    const counts = { not_leader: sum("not_leader"), leader_not_available: sum("leader_not_available"), other_errors: sum("other_errors") };
    const whole = embedded?.apps.items.find((each) => each.app === app && each.clients === own.length);
    return { ...(whole ?? { ...own[0], ...counts }), app, clients: own.length, worst: own[0] };
  });
  return { items, total: items.length };
}

/** That of each app's worst client, the most first. @type {(fault: Fault, pauses: Pause[]) => Fault["apps"]} */
function costsOf(fault, pauses) {
  const clients = Map.groupBy(pauses, (pause) => JSON.stringify([pause.client_id, pause.client_host, pause.instance, pause.role]));
  const shares = [...clients.values()].map((own) => ({ app: own[0].app, paused_ms: total(byParty(own.flatMap((pause) => pause.charges).filter((charge) => charge.fault_id === fault.fault_id))) }));
  return shares.sort((a, b) => b.paused_ms - a.paused_ms).filter((share, index) => share.paused_ms > 0 && shares.findIndex(({ app }) => app === share.app) === index);
}

/** Does what the API's `sort` does. @type {(rows: ErrorRow[]) => ErrorRow[]} */
function sortedErrors(rows) {
  const order = chosen("sort");
  const figure = (/** @type {ErrorRow} */ row) => (order === "overhead" ? row.overhead_ms?.max : row[/** @type {keyof ErrorCounts} */ (order)]) ?? 0;
  const name = (/** @type {ErrorRow} */ row) => ({ client: `${row.client_id} ${placeName(row)}`, partition: placeName(row) })[order] ?? "";
  return [...rows].sort((a, b) => (order === "partition" ? 0 : figure(b) - figure(a)) || name(a).localeCompare(name(b), "en", { numeric: true }));
}

/** @type {(overview: Overview) => Overview} */
function filtered(overview) {
  const verdict = "A saved report cannot judge a part of itself. For the verdict on this, give these filters to leaderlens report.";
  const summary = { ...overview.summary, verdict, loss: null, basis: null, next_step: null, notes: [], filter: chosenTimes(overview.summary) };
  const [client, topic, stretch] = [chosen("client"), chosen("topic"), stretchOf(summary)];
  const ids = new Set(overview.clients.items.filter((each) => each.app === client).map((each) => each.client_id)).add(client);
  const isWanted = (/** @type {ClientKey} */ each) => !client || ids.has(each.client_id);
  /** @type {(clients: ClientKey[], topics: (string | null)[], during?: Stretch) => boolean} */
  const passes = (clients, topics, during = stretch) =>
    (!client || clients.some(isWanted)) && (!topic || topics.some((each) => (each ?? topic) === topic)) && overlap(during, stretch);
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
    return { ...partition, stall_times: times, longest_stall_ms: own[0]?.duration_ms ?? null, error_times: client ? partition.clients.filter(isWanted).flatMap((each) => each.error_times) : partition.error_times };
  });
  const faults = only(overview.faults, (each) => overlap(during(each.start, each.end), stretch)).items
    .map((fault) => ({ ...fault, apps: costsOf(fault, pauses.items) })).filter((fault) => fault.apps.length > 0 || !(client || topic));
  return {
    ...overview, summary, stalls, waits, pauses,
    errors: overview.errors && FILTERS.every((name) => name === "client" || !chosen(name)) ? only(overview.errors, isWanted) : null,
    faults: { items: faults, total: faults.length },
    clients: { items: clients, total: clients.length },
    apps: appsOf(clients),
    partitions: { items: partitions, total: partitions.length },
  };
}

/** Does what the API's `find` and `offset` do. @type {(overview: Overview) => Overview} */
function searched(overview) {
  const text = chosen("find").trim().toLowerCase().replace(/\/$/, "");
  const [, part, index] = /^(.*)[/-](\d+)$/.exec(text) ?? [];
  /** @type {(item: { topic: string | null, name?: string, partition: number | null }) => boolean} */
  const found = ({ topic, name, partition }) => {
    const lower = (topic ?? name ?? "").toLowerCase();
    return lower.includes(text) || (Number(index) === partition && lower.includes(part));
  };
  const errors = overview.errors && (text ? only(overview.errors, found) : overview.errors);
  const { items, total } = only(overview.partitions, found);
  const lists = text ? { stalls: only(overview.stalls, found), waits: only(overview.waits, found) } : {};
  return { ...overview, ...lists, errors: errors && { ...errors, items: sortedErrors(errors.items) }, partitions: { items: items.slice(Number(chosen("offset"))), total } };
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

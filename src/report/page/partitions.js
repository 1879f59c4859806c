// Partitions down, time across, a page at a time.

const PARTITIONS_SHOWN = 15;
const TONES = 6;

/** @type {(partition: Partition, brokers: Broker[], stretch: Stretch) => HTMLElement[]} */
function leaderTerms({ leaders }, brokers, stretch) {
  /** @type {(start: number, end: number, kind: string, title: string, label?: string) => HTMLElement[]} */
  const band = (start, end, kind, title, label) =>
    end > Math.max(start, stretch.from) && start <= stretch.to
      ? [el("div", { class: `led ${kind}`, style: placed(stretch, start, end), title: `${title} from ${clock(Math.max(start, stretch.from))}` }, label)]
      : [];
  return leaders.flatMap(([since, leader], index) => {
    const [start, end] = [Date.parse(since), index + 1 < leaders.length ? Date.parse(leaders[index + 1][0]) : stretch.to];
    if (leader === null) return band(start, end, "none", "no leader");
    const outages = brokers.find(({ broker }) => broker === leader)?.outages ?? [];
    const away = outages.flatMap(([went, back]) => band(Math.max(start, Date.parse(went)), Math.min(end, back ? Date.parse(back) : end), "none", `broker ${leader} away`));
    return [...band(start, end, `tone${leader % TONES}`, `broker ${leader}`, String(leader)), ...away];
  });
}

/** @type {(partition: Partition, brokers: Broker[], stretch: Stretch) => HTMLElement} */
function partitionLane(partition, brokers, stretch) {
  const errorTimes = partition.error_times.map(([time, error, count]) => ({ from: Date.parse(time), to: Date.parse(time), text: `${count} × ${error} at ${clock(time)}` }));
  const errors = crowds(stretch, errorTimes).map((group) =>
    el("b", { class: "error-mark", style: `left:${across(stretch, group[0].from).toFixed(2)}%`, title: group.map(({ text }) => text).join("\n") }, "▼"));
  const stalls = crowds(stretch, partition.stall_times.map(([start, duration_ms]) => lasted({ start, duration_ms }))).map((group) => {
    const [from, to] = [group[0].from, Math.max(...group.map((each) => each.to))];
    return el("span", { class: "stall-mark", style: placed(stretch, from, to), title: `${counted(group.length, "stall")} from ${clock(from)}` });
  });
  const name = placeName(partition);
  const figure = partition.longest_stall_ms ? span(partition.longest_stall_ms) : "";
  return lane("partition", link({ ...NO_DETAIL, lane: name }, named(name)), [...leaderTerms(partition, brokers, stretch), ...errors, ...stalls], figure);
}

/** @type {(overview: Overview) => void} */
function showPartitions({ summary, brokers, partitions: { items, total } }) {
  const [stretch, offset, shown] = [stretchOf(summary), Number(chosen("offset")), items.slice(0, PARTITIONS_SHOWN)];
  fill("partitions", axis(stretch), ...shown.map((partition) => partitionLane(partition, brokers.items, stretch)));
  const page = { offset, size: PARTITIONS_SHOWN, hasNext: offset + shown.length < total };
  fill("pager", ...pageLinks("offset", page, shown.length, counted(total, "partition")), chosen("find") !== "" && link({ find: "", ...FIRST_PAGES }, "Show all"));
}

/** All that its lane draws, in words. @type {(partition: Partition, overview: Overview) => Child[]} */
function partitionDetail(partition, { brokers }) {
  const outages = brokers.items.filter(({ broker }) => partition.leaders.some(([, leader]) => leader === broker));
  const happenings = [
    ...partition.leaders.map(([time, leader]) => [time, leader === null ? "no leader" : `broker ${leader} leads`]),
    ...outages.flatMap(({ broker, outages: away }) => away.map(([went, back]) => [went, `broker ${broker} away${back ? ` until ${clock(back)}` : ""}`])),
    ...partition.error_times.map(([time, error, count]) => [time, `${count} × ${error}`]),
    ...partition.stall_times.map(([time, millis]) => [time, `a stall of ${span(millis)}`]),
  ];
  return [
    el("h2", { id: "dialog-title" }, "Partition ", named(placeName(partition))),
    el("p", {}, link({ ...NO_DETAIL, ...FIRST_PAGES, find: placeName(partition) }, "List only its errors and stalls on the page")),
    el("div", { class: "scrolls" }, table(["When", "What"], happenings.sort(([a], [b]) => a.localeCompare(b)).map(([time, what]) => [clock(time), what]))),
  ];
}

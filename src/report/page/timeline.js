// Partitions down, time across. Only the rows in sight exist, so thousands stay quick.

const LANE_PIXELS = 32;
/** Rows drawn beyond those in sight, so that Tab can always move on. */
const SPARE_LANES = 4;
const LANES_IN_SIGHT = 12;
const MARKS_PER_LANE = 100;
const TONES = 6;
const TICK_SECONDS = [0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600, 86400, 604800];

/** @type {(stretch: Stretch) => HTMLElement[]} */
function ticks(stretch) {
  const length = stretch.to - stretch.from;
  const step = 1000 * (TICK_SECONDS.find((seconds) => length / (seconds * 1000) <= 7) ?? length / 7000);
  const [from, to] = step < 1000 ? [14, 21] : length > 86400e3 ? [5, 16] : [11, 19];
  const marks = [];
  for (let time = Math.ceil(stretch.from / step) * step; across(stretch, time) < 94; time += step) {
    const label = new Date(time).toISOString().slice(from, to).replace("T", " ");
    marks.push(el("span", { class: "tick", style: `left:${across(stretch, time).toFixed(2)}%` }, label));
  }
  return marks;
}

/** @type {(partition: Partition, brokers: Broker[], stretch: Stretch) => HTMLElement[]} */
function reigns({ leaders }, brokers, stretch) {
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

/** @type {(stall: Stall, stretch: Stretch) => HTMLElement} */
function stallMark(stall, stretch) {
  const [start, mark] = [Date.parse(stall.start), link({ stall: keyOf(stall) })];
  mark.className = stall.bound === "upper" || stall.state === "suspected" ? "stall-mark inexact" : "stall-mark";
  mark.title = `${stall.client_id} stalled for ${bounded(stall)} at ${clock(start)}`;
  mark.style.cssText = placed(stretch, start, start + stall.duration_ms);
  return mark;
}

/** @type {(partition: Partition, row: number, overview: Overview, stretch: Stretch) => HTMLElement} */
function lane(partition, row, { stalls, brokers }, stretch) {
  const own = stalls.items.filter((stall) => stall.partition === partition.partition && stall.topic === partition.topic);
  const errors = partition.error_times.filter(([time]) => Date.parse(time) >= stretch.from && Date.parse(time) <= stretch.to).map(([time, error, count]) =>
    el("b", { class: "error-mark", style: `left:${across(stretch, Date.parse(time)).toFixed(2)}%`, title: `${count} × ${error} at ${clock(time)}` }, "▼"));
  const figure = partition.open_stalls ? `${partition.open_stalls} open` : partition.stalled_ms ? span(partition.stalled_ms) : "";
  const name = partition.partition === null ? partition.topic : `${partition.topic}/${partition.partition}`;
  return el("div", { class: "lane", style: `top:${row * LANE_PIXELS}px` },
    el("div", {}, named(name), el("small", {}, figure)),
    el("div", { class: "track" }, ...reigns(partition, brokers.items, stretch), ...errors, ...own.slice(0, MARKS_PER_LANE).map((stall) => stallMark(stall, stretch))));
}

/** @type {(overview: Overview, live: boolean) => void} */
function showTimeline(overview, live) {
  const { summary, partitions: { items, total } } = overview;
  const stretch = stretchOf(summary);
  byId("lanes").style.height = `${items.length * LANE_PIXELS}px`;
  const first = Math.max(0, Math.floor(byId("timeline").scrollTop / LANE_PIXELS) - SPARE_LANES);
  const inSight = items.slice(first, first + LANES_IN_SIGHT + 2 * SPARE_LANES);
  fill("axis", el("div", {}, el("small", {}, "UTC")), el("div", { class: "track" }, ...ticks(stretch)));
  fill("lanes", ...inSight.map((partition, index) => lane(partition, first + index, overview, stretch)));
  const shown = total > items.length ? `The worst ${items.length.toLocaleString("en")} of ` : "";
  fill("more-partitions", `${shown}${counted(total, "partition")}. `, shown && live && !chosen("all") && link({ all: "1" }, "Load up to 10,000"));
}

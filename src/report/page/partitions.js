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
  const name = partition.partition === null ? partition.topic : `${partition.topic}/${partition.partition}`;
  const figure = partition.longest_stall_ms ? span(partition.longest_stall_ms) : "";
  return lane("partition", link({ find: name, offset: "" }, named(name)), [...leaderTerms(partition, brokers, stretch), ...errors, ...stalls], figure);
}

/** @type {(overview: Overview) => void} */
function showPartitions({ summary, brokers, partitions: { items, total } }) {
  const [stretch, offset, shown] = [stretchOf(summary), Number(chosen("offset")), items.slice(0, PARTITIONS_SHOWN)];
  fill("partitions", axis(stretch), ...shown.map((partition) => partitionLane(partition, brokers.items, stretch)));
  const range = shown.length ? `${(offset + 1).toLocaleString("en")} to ${(offset + shown.length).toLocaleString("en")} of ` : "None of ";
  fill(
    "pager", `${range}${counted(total, "partition")}. `,
    offset + shown.length < total && link({ offset: String(offset + PARTITIONS_SHOWN) }, "Next"), " ",
    offset > 0 && link({ offset: offset > PARTITIONS_SHOWN ? String(offset - PARTITIONS_SHOWN) : "" }, "Previous"), " ",
    chosen("find") !== "" && link({ find: "", offset: "" }, "Show all"),
  );
}

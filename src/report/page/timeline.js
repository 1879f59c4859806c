// Time across: the faults of each broker, and under them each app's pauses, coloured by whose time they were.

const LANES_SHOWN = 20;
const PLANNED = ["leader_move", "broker_restart", "coordinator_move"];

/** @type {(fault: Fault, number: number, stretch: Stretch) => Mark} */
function faultMark(fault, number, stretch) {
  return {
    from: Date.parse(fault.start), to: fault.end ? Date.parse(fault.end) : stretch.to, weight: fault.cost_ms, title: fault.evidence,
    kind: PLANNED.includes(fault.kind) ? "fault planned" : "fault", content: [], label: `${number} ${spoken(fault.kind.replace("broker_", ""))}`, go: { fault: String(fault.fault_id) },
  };
}

/** Only the part that is in view is drawn. @type {(pause: Pause, stretch: Stretch) => Mark} */
function pauseMark(pause, stretch) {
  let end = Date.parse(pause.start);
  const slices = pause.charges.map(({ ms, party }) => {
    end += ms;
    const inView = Math.min(end, stretch.to) - Math.max(end - ms, stretch.from);
    return inView > 0 && el("span", { class: party, style: `flex-grow:${(1000 * inView / pause.duration_ms).toFixed(0)}` });
  });
  return { ...lasted(pause), weight: pause.duration_ms, title: pauseInWords(pause), kind: "pause", content: slices, go: { pause: pauseKey(pause) } };
}

/** Faults of different kinds that overlap each get a lane. @type {(faults: Fault[], stretch: Stretch) => HTMLElement[]} */
function faultLanes(faults, stretch) {
  const brokers = [...new Set(faults.map((fault) => fault.broker))].slice(0, LANES_SHOWN).sort((a, b) => (a ?? -1) - (b ?? -1));
  return brokers.flatMap((broker) => {
    /** @type {{ kind: string, mark: Mark }[][]} */
    const rows = [];
    for (const fault of faults.filter((each) => each.broker === broker)) {
      const mark = faultMark(fault, faults.indexOf(fault) + 1, stretch);
      const free = rows.find((row) => row.every((other) => other.kind === fault.kind || !overlap(other.mark, mark)));
      if (free) free.push({ kind: fault.kind, mark });
      else rows.push([{ kind: fault.kind, mark }]);
    }
    const label = broker === null ? "No one broker" : `Broker ${broker}`;
    return rows.map((row, index) => lane("faults", index === 0 && el("b", {}, label), drawn(stretch, row.map(({ mark }) => mark), "fault")));
  });
}

/** An app that is open has a lane for each client. @type {(pauses: Pause[], stretch: Stretch) => HTMLElement[]} */
function pauseLanes(pauses, stretch) {
  /** @type {Map<string, Pause[]>} */
  const lanes = new Map();
  for (const pause of pauses) {
    const name = pause.app === chosen("app") ? `${pause.client_id} on ${pause.instance}` : pause.app;
    lanes.set(name, [...(lanes.get(name) ?? []), pause]);
  }
  return [...lanes].map(([name, own]) => lane("pauses", named(name || own[0].client_id), drawn(stretch, own.map((pause) => pauseMark(pause, stretch)), "pause")));
}

/** @type {(overview: Overview) => void} */
function showTimeline({ summary, faults, pauses }) {
  const stretch = stretchOf(summary);
  const lanes = pauseLanes(pauses.items, stretch);
  fill(
    "timeline", axis(stretch), ...faultLanes(inTimeOrder(faults), stretch), ...lanes.slice(0, LANES_SHOWN),
    faults.total + pauses.total === 0 && note("No fault and no pause in this time."),
    shortened(LANES_SHOWN, new Set(faults.items.map((fault) => fault.broker)).size, "first", "broker"),
    shortened(faults.items.length, faults.total, "latest", "fault"), shortened(pauses.items.length, pauses.total, "longest", "pause"),
    shortened(LANES_SHOWN, lanes.length, "worst", "app"),
  );
}

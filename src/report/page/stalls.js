// The list of stalls, and one stall's phases and wire steps.

const STALLS_SHOWN = 15;
const BOUNDS = {
  exact: ["", "The request that failed was seen to succeed."],
  lower: ["≥ ", "The app waited at least this long."],
  upper: ["≤ ", "The app waited at most this long."],
  estimate: ["≈ ", "The figure is inferred."],
};
const EVIDENCE = {
  retry: "Timed from a request that was refused, dropped or left waiting.",
  batch_age: "No request failed; timed from the client's own timestamp on its next batch.",
  gap: "No request failed and no timestamp helps, so this may hold idle time and is in no total.",
};
/** @type {[PhaseName, string][]} */
const PHASES = [
  ["detect", "the first doomed request was out"],
  ["no_leader", "told of no usable leader"],
  ["discover", "not yet told who leads"],
  ["backoff", "told, and had not sent"],
  ["retry", "a retry was out"],
];

/** @type {(stall: Stall) => string} */
function keyOf(stall) {
  return `${stall.run_id}-${stall.stall_id}`;
}

/** @type {(stall: Stall) => string} */
function bounded(stall) {
  return stall.state ? `${span(stall.duration_ms)} so far` : BOUNDS[stall.bound][0] + span(stall.duration_ms);
}

/** @type {(stall: Stall) => string} */
function route(stall) {
  return `${stall.from_broker ?? stall.from_address ?? "?"} → ${stall.to_broker ?? "?"}`;
}

/** @type {(stalls: Page<Stall>) => void} */
function showStalls({ items, total }) {
  const rows = items.slice(0, STALLS_SHOWN).map((stall) => [
    link({ stall: keyOf(stall) }, clock(stall.start)), named(stall.client_id), named(`${stall.topic}/${stall.partition}`), stall.role, el("b", {}, bounded(stall)),
    span(stall.overhead_ms), route(stall), stall.error ?? spoken(stall.cause), stall.state ? `open, ${stall.state}` : stall.outcome,
  ]);
  const headings = ["Start", "Client", "Partition", "Role", ">Duration", ">Overhead", "Brokers", "Cause", "Outcome"];
  fill("stalls", total === 0 ? note("None.") : table(headings, rows), total > STALLS_SHOWN && note(`And ${counted(total - STALLS_SHOWN, "shorter stall")}; filter to see them.`));
}

/** @type {(step: Step, retried: boolean) => string} */
function stepText({ step, broker, error }, retried) {
  const who = broker === undefined ? "the broker" : `broker ${broker}`;
  /** @type {Record<string, string>} */
  const texts = {
    sent: `${retried ? "retried on" : "sent to"} ${who}`,
    refused: `refused by ${who}: ${error}`,
    dropped: `${who} dropped the connection`,
    client_closed: `the client closed its connection to ${who}`,
    unreachable: `${who} went away`,
    told_leader: `told of ${who}`,
    told_no_leader: "told that there is no leader",
    rebalance: "the consumer rejoined its group",
    acknowledged: `acknowledged by ${who}`,
  };
  return texts[step] ?? spoken(step);
}

/** @type {(label: Child, figure: string, kind: string, style: string) => HTMLElement[]} */
function fallRow(label, figure, kind, style) {
  return [el("span", {}, label), el("span", { class: "figure" }, figure), el("div", { class: "track" }, el("span", { class: kind, style }))];
}

/** @type {(stall: Stall) => Child[]} */
function waterfall(stall) {
  const stretch = { from: 0, to: stall.duration_ms };
  let elapsed = 0;
  const phases = PHASES.filter(([name]) => stall.phases_ms[name] > 0).flatMap(([name, meaning]) => {
    const start = elapsed;
    elapsed += stall.phases_ms[name];
    return fallRow(el("span", {}, el("b", {}, spoken(name)), el("small", {}, ` ${meaning}`)), span(stall.phases_ms[name]), "phase", placed(stretch, start, elapsed));
  });
  const firstFailure = stall.steps.findIndex(({ step }) => ["refused", "dropped", "client_closed"].includes(step));
  const steps = stall.steps.flatMap((step, index) => fallRow(stepText(step, firstFailure >= 0 && index > firstFailure), span(step.at_ms), "moment", placed(stretch, step.at_ms, step.at_ms)));
  const { blame_ms: blame } = stall;
  return [
    el("h3", {}, `Whose time: cluster ${span(blame.cluster)}, own ${span(blame.client)}, unknown ${span(blame.unknown)}`), blameBar(blame, stall.duration_ms),
    el("h3", {}, "Phases"), el("div", { id: "phases", class: "fall" }, ...phases),
    el("h3", {}, "On the wire"), el("div", { id: "steps", class: "fall" }, ...steps),
  ];
}

/** @type {(stall: Stall) => Child[]} */
function stallDetail(stall) {
  const facts = {
    Duration: bounded(stall), Overhead: span(stall.overhead_ms), Baseline: span(stall.baseline_ms), Start: stall.start.slice(11), Brokers: route(stall),
    Cause: spoken(stall.cause), Outcome: stall.state ? `open, ${stall.state}` : stall.outcome,
    "Failed attempts": stall.state ? "–" : String(stall.failed_attempts), "Records delayed": String(stall.records_delayed ?? "–"),
  };
  const certainty = el("p", {}, el("b", {}, `Evidence: ${spoken(stall.evidence)}. `), EVIDENCE[stall.evidence], el("b", {}, ` Bound: ${stall.bound}. `), BOUNDS[stall.bound][1]);
  return [
    el("h2", { id: "dialog-title" }, named(stall.client_id), ` could not ${stall.role} `, named(`${stall.topic}/${stall.partition}`)),
    stall.incident_id !== null && el("p", {}, link({ incident: String(stall.incident_id), stall: "" }, `Part of incident ${stall.incident_id}`)),
    el("dl", {}, ...Object.entries(facts).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)))),
    ...(stall.state ? [note("Its phases and whose time it was are worked out when it ends.")] : [certainty, ...waterfall(stall)]),
  ];
}

// The lists of stalls and waits, and one stall's phases and wire steps.

const STALLS_SHOWN = 15;
const BOUNDS = {
  exact: ["", "The request that failed was seen to succeed."],
  lower: ["at least ", "The app waited at least this long."],
  upper: ["at most ", "The app waited at most this long."],
  estimate: ["about ", "The figure is inferred."],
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

/** @type {(stall: Stall) => string} */
function subjectOf({ topic, partition, resource, name }) {
  return resource ? `${resource} ${name ?? ""}` : `${topic}/${partition}`;
}

/** @type {(stalls: Stall[]) => HTMLElement} */
function stallTable(stalls) {
  const rows = stalls.map((stall) => [
    link({ ...NO_DETAIL, stall: keyOf(stall) }, clock(stall.start)), named(stall.client_id), named(subjectOf(stall)), stall.role, el("b", {}, bounded(stall)),
    route(stall), stall.error ?? spoken(stall.cause), stall.state ? `open, ${stall.state}` : spoken(stall.outcome),
  ]);
  return table(["Start", "Client", "Waited on", "Role", ">For", "Brokers", "Cause", "Outcome"], rows);
}

/** @type {(id: string, stalls: Page<Stall>, noun: string) => void} */
function showStalls(id, stalls, noun) {
  const { shown, pager } = paged(id, stalls, STALLS_SHOWN, noun);
  fill(id, stalls.total === 0 ? note("None.") : stallTable(shown), pager);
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
    omitted: "the steps from here to the next are left out",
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
    el("h3", {}, `Whose time, as this client's own traffic shows it: ${sharesInWords(blame)}`), partyBar(blame, stall.duration_ms),
    el("h3", {}, "Phases"), el("div", { id: "phases", class: "fall" }, ...phases),
    el("h3", {}, "On the wire"), el("div", { id: "steps", class: "fall" }, ...steps),
  ];
}

/** @type {(stall: Stall, overview: Overview) => Child[]} */
function stallDetail(stall, { pauses }) {
  const pause = pauses.items.find((each) => isPartOf(stall, each));
  const facts = {
    Duration: bounded(stall), "Longer than usual by": span(stall.overhead_ms), "A usual answer": span(stall.baseline_ms), Start: stall.start.replace("T", " "), Brokers: route(stall),
    Cause: spoken(stall.cause), Outcome: stall.state ? `open, ${stall.state}` : stall.outcome,
    "Failed attempts": stall.state ? "–" : String(stall.failed_attempts), "Records delayed": String(stall.records_delayed ?? "–"),
  };
  const certainty = el("p", {}, el("b", {}, `Evidence: ${spoken(stall.evidence)}. `), EVIDENCE[stall.evidence], el("b", {}, ` Bound: ${stall.bound}. `), BOUNDS[stall.bound][1]);
  return [
    el("h2", { id: "dialog-title" }, named(stall.client_id), ` could not ${stall.role} `, named(subjectOf(stall))),
    pause && el("p", {}, link({ ...NO_DETAIL, pause: pauseKey(pause) }, `Part of a pause of ${span(pause.duration_ms)}`)),
    el("dl", {}, ...Object.entries(facts).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)))),
    ...(stall.state ? [note("Its phases and whose time it was are worked out when it ends.")] : [certainty, ...waterfall(stall)]),
  ];
}

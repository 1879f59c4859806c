// One pause, in full.

/** A pause is seen this soon after it ends, at the latest. */
const SEEN_WITHIN_MS = 1000;

/** @type {(pause: Pause) => string} */
function pauseKey({ pause_id, role, client_id }) {
  return `${pause_id}-${role}-${client_id}`;
}

/**
 * An id is the time at which its pause was first seen, so a link still finds one that has since joined another.
 * @type {(key: string, pauses: Pause[]) => Pause | undefined}
 */
function pauseAt(key, pauses) {
  const pause_id = Number.parseInt(key, 10);
  const own = pauses.filter((pause) => pauseKey({ ...pause, pause_id }) === key);
  return own.find((pause) => pause.pause_id === pause_id) ?? own.find((pause) => overlap(lasted(pause), { from: pause_id - SEEN_WITHIN_MS, to: pause_id }));
}

/** @type {(stall: Stall, pause: Pause) => boolean} */
function isPartOf(stall, pause) {
  return isSameClient(stall, pause) && stall.role === pause.role && overlap(lasted(stall), lasted(pause));
}

/** @type {(pause: Pause) => string} */
function pauseInWords(pause) {
  const length = `for ${pause.state ? "" : BOUNDS[pause.bound][0]}${span(pause.duration_ms)}${pause.state ? " so far" : ""} at ${clock(pause.start)}`;
  const felt = pause.kind === "stop" ? `could not ${pause.role} ${length}` : `was slow to ${pause.role} ${length}, with waits of up to ${span(pause.longest_wait_ms)}`;
  return `${pause.client_id} ${felt}: ${pause.story}.`;
}

/** @type {(pause: Pause, overview: Overview) => Child[]} */
function pauseDetail(pause, { faults, stalls, waits }) {
  let elapsed = 0;
  const charges = pause.charges.flatMap(({ ms, party, reason, fault_id }) => {
    const fault = faults.items.find((each) => each.fault_id === fault_id);
    const cause = fault && el("small", {}, " in the ", link({ ...NO_DETAIL, fault: String(fault_id) }, faultName(fault)));
    elapsed += ms;
    return fallRow(el("span", {}, el("b", {}, `${party}: `), spoken(reason), cause), span(ms), party, placed({ from: 0, to: pause.duration_ms }, elapsed - ms, elapsed));
  });
  const parts = [...waits.items, ...stalls.items].filter((stall) => isPartOf(stall, pause));
  return [
    el("h2", { id: "dialog-title" }, named(pause.client_id), ` on ${pause.instance}`),
    el("p", {}, pauseInWords(pause), pause.records_unacknowledged > 0 && ` It gave up on at least ${counted(pause.records_unacknowledged, "record")}.`),
    labelled("To change", pause.advice),
    el("h3", {}, "Whose time"), el("div", { id: "charges", class: "fall" }, ...charges),
    parts.length > 0 && el("h3", {}, "What it waited on"),
    parts.length > 0 && el("div", { class: "scrolls" }, stallTable(parts.slice(0, STALLS_SHOWN))),
    shortened(Math.min(parts.length, STALLS_SHOWN), pause.stalls, "longest", "stall"),
  ];
}

// One pause or one fault, in full.

const FELT_SHOWN = 20;

/** @type {(pause: Pause) => string} */
function pauseKey({ pause_id }) {
  return String(pause_id);
}

/** @type {(pause: Pause) => string} */
function pauseInWords(pause) {
  const length = `for ${span(pause.duration_ms)}${pause.state ? " so far" : ""} at ${clock(pause.start)}`;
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
  const parts = [...waits.items, ...stalls.items].filter((stall) => isSameClient(stall, pause) && stall.role === pause.role && overlap(lasted(stall), lasted(pause)));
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

/** @type {(fault: Fault, overview: Overview) => Child[]} */
function faultDetail(fault, { pauses }) {
  const share = (/** @type {Pause} */ pause) => byParty(pause.charges.filter((charge) => charge.fault_id === fault.fault_id));
  const felt = pauses.items.filter((pause) => total(share(pause)) > 0).sort((a, b) => total(share(b)) - total(share(a)));
  const rows = felt.slice(0, FELT_SHOWN).map((pause) => [
    clientName(pause, felt), link({ ...NO_DETAIL, pause: pauseKey(pause) }, span(total(share(pause)))), partyBar(share(pause), total(share(felt[0]))), el("small", {}, sharesInWords(share(pause))),
  ]);
  return [
    el("h2", { id: "dialog-title" }, `The ${faultName(fault)} at ${clock(fault.start)}`),
    el("p", {}, fault.evidence), labelled("Basis", fault.basis.join(" ")), labelled("Next", fault.next_step),
    el("p", {}, link(zoom(Date.parse(fault.start), fault.end ? Date.parse(fault.end) : null), "Show only this time on the page")),
    rows.length ? el("div", { class: "scrolls" }, table(["Who felt it", ">Paused for", "Whose time", ""], rows)) : note("No pause that is listed is charged to it."),
    shortened(FELT_SHOWN, felt.length, "longest", "pause"),
  ];
}

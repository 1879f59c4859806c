// The faults in time order, with what each cost each app, and one fault in full.

const FAULTS_SHOWN = 12;
const APPS_NAMED = 4;
const FELT_SHOWN = 20;

/** A fault's place in this list is the number on its mark. @type {(faults: Page<Fault>) => Fault[]} */
function inTimeOrder({ items }) {
  return [...items].sort((a, b) => a.start.localeCompare(b.start) || a.fault_id - b.fault_id);
}

/** @type {(fault: Fault) => HTMLElement} */
function costToApps({ apps }) {
  const costs = apps.slice(0, APPS_NAMED).map(({ app, paused_ms }) => el("span", {}, named(app), " ", el("b", {}, span(paused_ms)), " "));
  return el("span", { class: "costs" }, ...costs, apps.length === 0 && "nobody", apps.length > APPS_NAMED && "and others");
}

/** @type {(overview: Overview) => void} */
function showFaults({ faults }) {
  const all = inTimeOrder(faults);
  const ranked = [...all].sort((a, b) => Number(a.end !== null) - Number(b.end !== null) || b.worst_client_ms - a.worst_client_ms);
  const shown = new Set(chosen("faults") ? all : ranked.slice(0, FAULTS_SHOWN));
  const rows = [...all.entries()].filter(([, fault]) => shown.has(fault)).map(([index, fault]) => [
    el("b", {}, String(index + 1)), clock(fault.start), fault.end ? span(Date.parse(fault.end) - Date.parse(fault.start)) : el("b", { class: "alarm" }, "not over"),
    el("span", { class: "words" }, link({ ...NO_DETAIL, fault: String(fault.fault_id) }, fault.cause)), costToApps(fault),
  ]);
  const more = shown.size < all.length && el("p", { class: "note" }, `These are the ${shown.size} costliest of ${counted(faults.total, "fault")}. `, link({ faults: "all" }, "List all"));
  fill("faults", rows.length ? table(["No.", "Began", ">Lasted", "Fault", "Paused"], rows) : note("None."), more);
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

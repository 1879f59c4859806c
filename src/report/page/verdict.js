// On top: whether anything is wrong now, and the findings that are raised.

const BENIGN = ["transient_election", "preferred_election", "topic_creation"];
const FINDINGS_SHOWN = 8;
const HEALTH = {
  stalled: ["bad", "✕ Stalled"],
  trouble: ["warn", "! Trouble"],
  blind: ["bad", "? Blind"],
  calm: ["good", "✓ Calm"],
  waiting: ["plain", "… Waiting"],
};

/** @type {(kind: string | null) => HTMLElement} */
function kindBadge(kind) {
  const grave = [
    "blind_spot",
    "offline_partition",
    "no_election",
    "suspected_data_loss",
    "records_given_up",
    "misrouted_write",
    "proxy_refusing",
    "tls_failure",
  ];
  const tone = kind === null || BENIGN.includes(kind) ? "plain" : grave.includes(kind) ? "bad" : "warn";
  return badge(tone, spoken(kind ?? "unexplained"));
}

/** @type {(overview: Overview, live: boolean) => void} */
function showVerdict({ summary, findings, witness }, live) {
  const [tone, word] = HEALTH[summary.health];
  const open = findings.items.filter((finding) => !BENIGN.includes(finding.kind) && !(live && finding.cleared));
  open.sort((a, b) => Number(b.kind === "blind_spot") - Number(a.kind === "blind_spot"));
  const counts = [counted(summary.leader_changes, "leader change"), counted(total(summary.errors), "error"), counted(summary.stalls, "stall")];
  const filtered = FILTERS.some(chosen);
  const waiting = filtered
    ? "Client ids and topics must match exactly."
    : summary.health === "trouble"
      ? "Check its address; the proxy's log has the cause."
    : live
      ? `This page fills in with the first request that an app sends through the proxy. It is listening: ${summary.routes.join("; ")}.`
      : "No client sent a request through the proxy while these events were logged.";
  fill(
    "verdict",
    el("p", { class: "verdict" }, badge(tone, word), summary.verdict),
    summary.clients === 0 ? el("p", {}, waiting) : note(`${counts.join(", ")} since ${new Date(stretchOf(summary).from).toISOString().slice(0, 19)}Z.`),
    witness && el("p", {}, el("b", {}, "Witness: "), witness.verdict),
    filtered && !live && note("In a report, filters only hide rows. For figures of just those rows, give the same filters to leaderlens report."),
    summary.forgotten_until !== null && note(`Stalls and errors up to ${clock(summary.forgotten_until)} are no longer listed, and count only in unfiltered totals.`),
    ...open.slice(0, FINDINGS_SHOWN).map((finding) =>
      el("div", { class: "entry" },
        el("p", {}, kindBadge(finding.kind), finding.evidence, finding.cleared && el("small", {}, ` Cleared at ${clock(finding.cleared)}.`)),
        el("p", {}, el("b", {}, "Next: "), finding.next_step))),
    open.length > FINDINGS_SHOWN && note(`And ${counted(open.length - FINDINGS_SHOWN, "more finding")}; filter to see them.`),
  );
}

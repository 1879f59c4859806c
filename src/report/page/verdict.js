// On top: what happened, who felt it and what to do, and then the findings.

const BENIGN = ["transient_election", "preferred_election", "topic_creation"];
const FINDINGS_SHOWN = 8;
const HEALTH = {
  stalled: ["bad", "✕ Stalled"],
  trouble: ["warn", "! Attention"],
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
    "records_skipped",
    "misrouted_write",
    "proxy_refusing",
    "tls_failure",
  ];
  const tone = kind === null || BENIGN.includes(kind) ? "plain" : grave.includes(kind) ? "bad" : "warn";
  return badge(tone, spoken(kind ?? "unexplained"));
}

/** Always in sight, and never on hold. @type {(summary: Summary | undefined, problem: string) => void} */
function showBar(summary, problem) {
  const [tone, word] = summary && !problem ? HEALTH[summary.health] : HEALTH.waiting;
  const until = summary && clock(stretchOf(summary).to);
  const isJudged = embedded === null || !FILTERS.some(chosen);
  byId("health").replaceChildren(...present([!problem && isJudged && badge(tone, word), !problem && summary && (isPresent(summary) ? `Live, ${until}` : `As of ${until}`)]));
  if (byId("problem").textContent !== problem) byId("problem").textContent = problem;
  byId("problem").hidden = !problem;
  byId("hold").hidden = onHold.size === 0;
}

/** @type {(overview: Overview) => string} */
function scope({ summary, pauses, faults, stalls }) {
  const isFiltered = FILTERS.some(chosen);
  if (embedded && isFiltered) return `These filters leave ${counted(faults.total, "fault")}, ${counted(pauses.total, "pause")} and ${counted(stalls.total, "stall")}.`;
  if (summary.clients > 0) {
    const { from, to } = stretchOf(summary);
    const counts = [counted(summary.leader_changes, "leader change"), counted(total(summary.errors), "error"), counted(summary.stalls, "stall")];
    return `From ${clock(from)} to ${clock(to)}: ${counts.join(", ")}.`;
  }
  if (isFiltered) return "Client ids and topics must match exactly, and times are UTC.";
  if (summary.health === "trouble") return "Check its address; the proxy's log has the cause.";
  return embedded ? "No client sent a request while these events were recorded." : `This page fills in with an app's first request. It is listening: ${summary.routes.join("; ")}.`;
}

/** @type {(overview: Overview) => void} */
function showVerdict(overview) {
  const { summary, witness } = overview;
  fill("headline", el("p", { class: "verdict" }, summary.verdict), labelled("Next", summary.next_step));
  fill(
    "scope",
    labelled("Witness", witness?.verdict),
    labelled("Fleet", summary.fleet && `${summary.fleet.following} of ${counted(summary.fleet.sidecars, "sidecar")} up to date. ${summary.fleet.missed_events ? `It missed ${counted(summary.fleet.missed_events, "event")}, so its totals are lower than theirs. ` : ""}${summary.fleet.problems.join("; ")}`),
    ...summary.clock_skews.map(({ instance, ahead_ms }) => labelled("Clock", `That of ${instance} is ${span(Math.abs(ahead_ms))} ${ahead_ms > 0 ? "ahead" : "behind"}, and its times are corrected.`)),
    note(scope(overview)),
    embedded && omissions(embedded) && note(omissions(embedded)),
    summary.forgotten_until !== null && note(`Stalls and errors up to ${clock(summary.forgotten_until)} are no longer listed, and count only in unfiltered totals.`),
  );
}

/** The headline has told of one already. @type {(overview: Overview) => void} */
function showFindings({ summary, findings }) {
  const open = findings.items.filter((finding) => !BENIGN.includes(finding.kind) && !(isPresent(summary) && (finding.cleared || summary.verdict.includes(finding.evidence))));
  open.sort((a, b) => Number(b.kind === "blind_spot") - Number(a.kind === "blind_spot"));
  const entries = open.slice(0, FINDINGS_SHOWN).map((finding) =>
    el("div", { class: "entry" },
      el("p", {}, kindBadge(finding.kind), finding.evidence, finding.cleared && el("small", {}, ` Cleared at ${clock(finding.cleared)}.`)),
      labelled("Next", finding.next_step)));
  fill("findings", open.length > 0 && el("h2", {}, "Findings"), ...entries, shortened(FINDINGS_SHOWN, open.length, "first", "finding"));
}

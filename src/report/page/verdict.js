// On top: who paused, for how long and why; then the basis, and what to do.

const HEALTH = {
  stalled: ["bad", "✕ Stalled"],
  trouble: ["warn", "! Attention"],
  blind: ["bad", "? Blind"],
  calm: ["good", "✓ Calm"],
  waiting: ["plain", "… Waiting"],
};

/** Always in sight, and never on hold. @type {(summary: Summary | undefined, problem: string) => void} */
function showBar(summary, problem) {
  const [tone, word] = summary && !problem ? HEALTH[summary.health] : HEALTH.waiting;
  const until = summary && clock(stretchOf(summary).to);
  const isJudged = embedded === null || !FILTERS.some(chosen);
  byId("health").replaceChildren(...present([!problem && isJudged && badge(tone, word), !problem && summary && (isPresent(summary) ? `Live, ${until}` : `As of ${until}`)]));
  for (const banner of [byId("problem"), byId("dialog-problem")]) {
    if (banner.textContent !== problem) banner.textContent = problem;
    banner.hidden = !problem;
  }
  byId("hold").hidden = onHold.size === 0;
}

/** @type {(overview: Overview) => string} */
function whatIsLeft({ pauses, faults, stalls, clients }) {
  if (clients.total === 0) return "Nothing matches these filters.";
  return `These filters leave ${counted(faults.total, "fault")}, ${counted(pauses.total, "pause")} and ${counted(stalls.total, "stall")}.`;
}

/** @type {(overview: Overview) => void} */
function showVerdict(overview) {
  const { summary } = overview;
  fill("headline", el("p", { class: "verdict" }, summary.verdict), summary.loss !== null && el("div", { class: "alarm" }, labelled("Lost", summary.loss)), labelled("Basis", summary.basis), labelled("Next", summary.next_step));
  fill(
    "scope",
    ...summary.notes.map(({ label, text }) => labelled(label, text)),
    labelled("Behind", summary.fleet?.problems.join("; ")),
    embedded && FILTERS.some(chosen) && labelled("Filter", whatIsLeft(overview)),
    embedded && omissions(embedded) && note(omissions(embedded)),
    summary.forgotten_until !== null && note(`Stalls and errors up to ${clock(summary.forgotten_until)} are no longer listed, and count only in unfiltered totals.`),
  );
}

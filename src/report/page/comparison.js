// With a baseline: what each kind of fault cost each app, before and after.

/** @type {(comparisons: Comparison[] | undefined) => void} */
function showComparison(comparisons) {
  const rows = (comparisons ?? []).filter(({ app }) => !chosen("client") || current?.apps.items.some((each) => each.app === app)).map(({ app, kind, before, after, change }) => {
    const both = (/** @type {(cost: FaultCost) => string} */ figure) => `${figure(before)} → ${figure(after)}`;
    return [
      named(app), spoken(kind), badge({ worse: "bad", better: "good" }[change] ?? "plain", spoken(change)), both((cost) => String(cost.faults)),
      both((cost) => span(cost.median_pause_ms)), both((cost) => span(cost.mean_charged_ms.cluster)), both((cost) => span(cost.mean_charged_ms.client)),
      both((cost) => span(cost.median_overhead_ms)),
    ];
  });
  const headings = ["App", "At each", "Change", ">Faults", ">Median pause", ">The cluster's part", ">Its own part", ">Retry overhead"];
  const body = rows.length ? el("div", { class: "scrolls" }, table(headings, rows)) : note("No fault paused an app in either run, so there is nothing to compare.");
  fill("comparison", ...(comparisons ? [el("h2", {}, "Before → after"), body] : []));
}

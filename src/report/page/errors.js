// NOT_LEADER and LEADER_NOT_AVAILABLE for each app, and then for each client and partition, beside what retries cost.

const ERRORS_SHOWN = 12;
/** The API's name for each order, and its heading. */
const ORDERS = { client: "Client", partition: "Partition", not_leader: ">NOT_LEADER", leader_not_available: ">LEADER_NOT_AVAILABLE", other_errors: ">Other errors", overhead: ">Retry overhead, max" };

/** @type {(counts: ErrorCounts) => Child[]} */
function errorCells({ not_leader, leader_not_available, other_errors }) {
  return [not_leader, leader_not_available, other_errors].map((count) => el(count ? "b" : "span", {}, count.toLocaleString("en")));
}

/** @type {(overview: Overview) => void} */
function showErrors({ apps, errors }) {
  if (errors === null) {
    fill("retries", note("A saved report cannot count the errors of a part of its time or topics. Give these filters to leaderlens report."));
    return fill("errors");
  }
  const byApp = apps.items.filter((app) => !app.worst.encrypted).slice(0, APPS_SHOWN).map((app) => [
    named(app.clients === 1 ? app.worst.client_id : app.app), ...errorCells(app), span(app.usual_latency_ms), span(app.overhead_ms?.p50), span(app.overhead_ms?.max),
  ]);
  fill("retries", byApp.length > 0 && table(["App", ">NOT_LEADER", ">LEADER_NOT_AVAILABLE", ">Other errors", ">Usual latency", ">Retry overhead, median", ">and max"], byApp));
  const { shown, pager } = paged("errors", errors, ERRORS_SHOWN, "row");
  const rows = shown.map((row) => [clientName(row, shown), link({ ...FIRST_PAGES, find: placeName(row) }, named(placeName(row))), ...errorCells(row), span(row.overhead_ms?.max)]);
  const sorted = table(Object.values(ORDERS), rows);
  for (const [index, heading] of sorted.querySelectorAll("th").entries()) {
    const order = Object.keys(ORDERS)[index];
    heading.replaceChildren(link({ sort: order, errors: "" }, heading.textContent));
    if (chosen("sort") === order) heading.ariaSort = index < 2 ? "ascending" : "descending";
  }
  const others = rows.length ? "Every other client and partition had 0 of each." : "No client had an error on any partition.";
  fill("errors", rows.length > 0 && sorted, pager, note(apps.items.some((app) => app.worst.encrypted) ? "The errors of encrypted apps cannot be seen." : others));
}

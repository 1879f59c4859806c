// The list of incidents, and one incident's clients side by side.

const INCIDENTS_SHOWN = 10;

/** @type {(incidents: Page<Incident>) => void} */
function showIncidents({ items, total }) {
  const entries = items.slice(0, INCIDENTS_SHOWN).map((incident) =>
    el("div", { class: "entry" },
      el("p", {}, kindBadge(incident.kind), incident.ongoing && badge("bad", "ongoing"), link({ incident: String(incident.incident_id) }, `Incident ${incident.incident_id}, ${clock(incident.start)}`)),
      el("p", {}, incident.story)));
  fill("incidents", ...entries, total === 0 && note("None."), total > INCIDENTS_SHOWN && note(`And ${total - INCIDENTS_SHOWN} earlier; set Until to see them.`));
}

/** @type {(incident: Incident) => Child[]} */
function incidentDetail(incident) {
  const [start, end] = [Date.parse(incident.start), Date.parse(incident.end)];
  const { items, total } = incident.partitions;
  const partitions = items.slice(0, 8).map(([topic, partition]) => `${topic}/${partition}`).join(", ") + (total > 8 ? ", …" : "");
  return [
    el("h2", { id: "dialog-title" }, `Incident ${incident.incident_id}: ${clock(start)} to ${incident.ongoing ? "now" : clock(end)}`),
    el("p", {}, ...(incident.kinds.length ? incident.kinds : [null]).map(kindBadge)),
    el("p", {}, incident.story),
    labelled("Next", incident.next_step),
    ...incident.faults.map((fault) => el("p", {}, link({ ...NO_DETAIL, fault: String(fault.fault_id) }, `The ${faultName(fault)} at ${clock(fault.start)}`))),
    note(`Brokers ${incident.brokers.join(", ") || "unknown"}; ${counted(total, "partition")}: ${partitions}`),
    el("p", {}, link(zoom(start, incident.ongoing ? null : end), "Show only this time on the page")),
    incident.clients.length > 0 && el("div", { class: "scrolls" }, pauseTable(incident.clients.map((client) => [clientName(client, incident.clients), client]), false)),
  ];
}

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
  const margin = Math.max(1000, (end - start) / 10);
  const zoom = { since: new Date(start - margin).toISOString(), until: incident.ongoing ? "" : new Date(end + margin).toISOString(), incident: "" };
  const { items, total } = incident.partitions;
  const partitions = items.slice(0, 8).map(([topic, partition]) => `${topic}/${partition}`).join(", ") + (total > 8 ? ", …" : "");
  return [
    el("h2", { id: "dialog-title" }, `Incident ${incident.incident_id}: ${clock(start)} to ${incident.ongoing ? "now" : clock(end)}`),
    el("p", {}, ...(incident.kinds.length ? incident.kinds : [null]).map(kindBadge)),
    el("p", {}, incident.story),
    el("p", {}, el("b", {}, "Next: "), incident.next_step),
    note(`Brokers ${incident.brokers.join(", ") || "unknown"}; ${counted(total, "partition")}: ${partitions}`),
    el("p", {}, link(zoom, "Show only this time on the page")),
    incident.clients.length > 0 && el("div", { class: "scrolls" }, clientTable(incident.clients, true)),
  ];
}

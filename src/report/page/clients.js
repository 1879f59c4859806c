// Clients side by side: how long each stalled, and whose time that was.

const CLIENTS_SHOWN = 25;

/** `longest` fills the bar. @type {(blame: Blame, longest: number) => HTMLElement} */
function blameBar(blame, longest) {
  const parties = /** @type {const} */ (["cluster", "client", "unknown"]).filter((party) => blame[party] > 0);
  const label = `cluster ${span(blame.cluster)}, own ${span(blame.client)}, unknown ${span(blame.unknown)}`;
  const parts = parties.map((party) => el("span", { class: party, style: `width:${((blame[party] / longest) * 100).toFixed(2)}%` }));
  return el("div", { class: "bar", role: "img", "aria-label": label, title: label }, ...parts);
}

/** @type {(clients: Client[], brief: boolean) => HTMLElement} */
function clientTable(clients, brief) {
  const longest = Math.max(...clients.map((client) => client.stalled_ms));
  const rows = clients.map((client) => {
    const twins = clients.filter((other) => other.client_id === client.client_id);
    const place = twins.some((other) => other.instance !== client.instance) ? client.instance : client.client_host;
    const who = el("span", { title: client.software ?? "" }, link({ client: client.client_id, incident: "" }, named(client.client_id)), twins.length > 1 && el("small", {}, " ", named(place)));
    const stalled = client.stalled_ms === 0 && client.longest_gap_ms ? `≤ ${span(client.longest_gap_ms)}` : span(client.stalled_ms);
    const open = client.oldest_open_stall_ms ? ` + ${span(client.oldest_open_stall_ms)}` : "";
    const stalls = client.open_stalls ? `${client.stalls} + ${client.open_stalls} open` : String(client.stalls);
    const { blame_ms: blame, overhead_ms: overhead } = client;
    const row = [who, el("b", {}, stalled, open), blameBar(blame, longest), span(blame.cluster), span(blame.client), span(blame.unknown), stalls];
    return brief ? row : [...row, String(total(client.errors)), span(client.baseline_ms), span(overhead?.p50), span(overhead?.p99), span(overhead?.max)];
  });
  const headings = ["Client", ">Stalled", "Whose time", ">Cluster", ">Own", ">Unknown", ">Stalls"];
  return table(brief ? headings : [...headings, ">Errors", ">Baseline", ">Overhead p50", ">p99", ">max"], rows);
}

/** @type {(clients: Page<Client>) => void} */
function showClients({ items, total }) {
  fill("clients", clientTable(items.slice(0, CLIENTS_SHOWN), false), total > CLIENTS_SHOWN && note(`And ${counted(total - CLIENTS_SHOWN, "more client")} that stalled less.`));
}

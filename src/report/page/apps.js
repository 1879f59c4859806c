// Apps side by side: how long each was paused, and whose time that was. An app opens into its clients.

const APPS_SHOWN = 25;
const CLIENTS_SHOWN = 100;
const PARTIES = ["cluster", "client", "network", "proxy", "unknown"];

/** @type {(a: ClientKey, b: ClientKey) => boolean} */
function isSameClient(a, b) {
  return a.client_id === b.client_id && a.client_host === b.client_host && a.instance === b.instance;
}

/** @type {(charges: Charge[]) => Counts} */
function byParty(charges) {
  /** @type {Counts} */
  const sums = {};
  for (const { party, ms } of charges) sums[party] = (sums[party] ?? 0) + ms;
  return sums;
}

/** @type {(charged: Counts) => string} */
function sharesInWords(charged) {
  const parties = PARTIES.filter((party) => charged[party] > 0).sort((a, b) => charged[b] - charged[a]);
  return parties.map((party) => `${span(charged[party])} ${party}`).join(", ");
}

/** `longest` fills the bar. @type {(charged: Counts, longest: number) => HTMLElement} */
function partyBar(charged, longest) {
  const parts = PARTIES.filter((party) => charged[party] > 0).map((party) => el("span", { class: party, style: `width:${((charged[party] / longest) * 100).toFixed(2)}%` }));
  return el("div", { class: "bar", "aria-hidden": "true" }, ...parts);
}

/** With its place if another has its id. @type {(client: ClientKey, all: ClientKey[]) => HTMLElement} */
function clientName(client, all) {
  const twins = all.filter((other) => other.client_id === client.client_id && !isSameClient(other, client));
  const place = twins.some((other) => other.instance !== client.instance) ? client.instance : client.client_host;
  return el("span", {}, link({ client: client.client_id, ...NO_DETAIL }, named(client.client_id)), twins.length > 0 && el("small", {}, " on ", named(place)));
}

/** @type {(client: Client) => string} */
function recordsAtRisk({ delivery, records_unacknowledged, open_pause_ms }) {
  const uncounted = delivery.records_maybe_dropped ? "probably some dropped" : "cannot tell if any were dropped";
  const dropped = records_unacknowledged > 0 ? `at least ${records_unacknowledged} dropped` : (delivery.records_maybe_dropped ?? open_pause_ms === null) && uncounted;
  return [dropped, delivery.records_maybe_twice && `up to ${delivery.records_maybe_twice} written twice`].filter(Boolean).join(", ");
}

/** @type {(rows: [Child, Client][], showsNow: boolean) => HTMLElement} */
function pauseTable(rows, showsNow) {
  const longest = Math.max(...rows.map(([, client]) => client.paused_ms));
  const hasLoss = rows.some(([, client]) => recordsAtRisk(client) !== "");
  const cells = rows.map(([name, client]) => [
    name,
    ...(showsNow ? [el("b", { class: "alarm" }, client.open_pause_ms === null ? "" : span(client.open_pause_ms))] : []),
    String(client.pauses),
    el("b", {}, client.longest_pause_ms === null && client.longest_gap_ms ? `at most ${span(client.longest_gap_ms)}` : span(client.longest_pause_ms)),
    span(client.paused_ms || null),
    ...(hasLoss ? [recordsAtRisk(client)] : []),
    partyBar(client.charged_ms, longest),
    el("small", {}, sharesInWords(client.charged_ms)),
  ]);
  return table(["App", ...(showsNow ? [">Paused now"] : []), ">Pauses", ">Longest", ">In all", ...(hasLoss ? ["Records at risk"] : []), "Whose time", ""], cells);
}

/** @type {(app: App) => HTMLElement} */
function appName(app) {
  if (app.clients === 1) return clientName(app.worst, []);
  const isOpen = chosen("app") === app.app;
  const button = link({ app: isOpen ? "" : app.app }, isOpen ? "▾ " : "▸ ", named(app.app));
  button.ariaExpanded = String(isOpen);
  return el("span", {}, button, el("small", {}, ` worst of ${app.clients}`));
}

/** @type {(overview: Overview) => void} */
function showApps({ apps, clients, summary }) {
  const opened = apps.items.find((app) => app.app === chosen("app") && app.clients > 1);
  const members = clients.items.filter((client) => client.app === opened?.app).slice(0, CLIENTS_SHOWN);
  const rows = apps.items.slice(0, APPS_SHOWN).flatMap((app) => /** @type {[Child, Client][]} */ ([
    [appName(app), app.worst],
    ...(app === opened ? members.map((client) => [el("span", { class: "member" }, clientName(client, members)), client]) : []),
  ]));
  fill("apps", pauseTable(rows, isPresent(summary)), opened && shortened(members.length, opened.clients, "worst", "client"), shortened(APPS_SHOWN, apps.total, "worst", "app"));
}

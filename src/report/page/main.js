// Gets the overview, from the proxy or from the report itself, and keeps the page in step with it.

const REFRESH_MS = 2000;
/** @type {Overview | null} */
const embedded = JSON.parse(byId("data").textContent ?? "null");
const filterForm = /** @type {HTMLFormElement} */ (byId("filters"));
const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
/** @type {Overview | null} */
let current = null;
/** Counts requests, so that a slow answer cannot overwrite a newer one. */
let requests = 0;
let timer = 0;

/** @type {() => Promise<Overview>} */
async function fetchOverview() {
  const query = new URLSearchParams([...FILTERS.filter(chosen).map((name) => [name, chosen(name)]), ["limit", chosen("all") ? "10000" : "500"]]);
  const token = sessionStorage.getItem("token");
  const options = { headers: new Headers(token ? { Authorization: `Bearer ${token}` } : {}), signal: AbortSignal.timeout(10e3) };
  const response = await fetch(`api/v1/overview?${query}`, options).catch(() => {
    throw new Error(`The proxy is unreachable.${current ? ` What is below is from ${clock(current.summary.now)}.` : ""} Trying again.`);
  });
  byId("sign-in").hidden = response.status !== 401;
  const body = await response.json().catch(() => ({ error: `The proxy is unreachable: HTTP ${response.status}. Trying again.` }));
  if (body.error) throw new Error(body.error);
  return body;
}

/** @type {(overview: Overview) => void} */
function showDetail({ stalls, incidents }) {
  if (!chosen("stall") && !chosen("incident")) return dialog.close();
  const stall = stalls.items.find((each) => keyOf(each) === chosen("stall"));
  const incident = incidents.items.find((each) => String(each.incident_id) === chosen("incident"));
  const gone = el("h2", { id: "dialog-title" }, "That is not among what is listed: it was dismissed, or is outside these filters or the history.");
  fill("detail", ...(stall ? stallDetail(stall) : incident ? incidentDetail(incident) : [gone]));
  if (!dialog.open) dialog.showModal();
}

/** @type {(overview: Overview) => void} */
function show(overview) {
  const [{ summary, clients, partitions }, live] = [overview, embedded === null];
  const source = summary.instances.length > 3 ? counted(summary.instances.length, "sidecar") : summary.instances.join(", ");
  fill("source", `${source} · ${live ? "live" : "report up to"} ${clock(summary.now)}`);
  showVerdict(overview, live);
  byId("details").hidden = clients.total + partitions.total === 0;
  showTimeline(overview, live);
  showClients(clients);
  showIncidents(overview.incidents);
  showBrokers(overview);
  showStalls(overview.stalls);
  showDetail(overview);
  const options = (/** @type {string[]} */ names) => [...new Set(names)].sort().slice(0, 500).map((value) => el("option", { value }));
  if (!chosen("client")) fill("client-names", ...options(clients.items.map((client) => client.client_id)));
  if (!chosen("topic")) fill("topic-names", ...options(partitions.items.map((partition) => partition.topic)));
}

/** @type {() => Promise<void>} */
async function refresh() {
  const request = ++requests;
  clearTimeout(timer);
  let problem = "";
  try {
    const overview = embedded ? narrowed(embedded) : await fetchOverview();
    if (request !== requests) return;
    current = overview;
    show(overview);
  } catch (error) {
    if (request !== requests) return;
    problem = error instanceof Error ? error.message : String(error);
  }
  fill("problem", problem);
  byId("problem").hidden = !problem;
  document.body.classList.toggle("stale", Boolean(problem));
  // A hidden tab asks for nothing, and catches up when it is shown.
  if (!embedded) timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
}

/** @type {() => void} */
function followAddress() {
  for (const name of FILTERS) filterForm[name].value = chosen(name);
  document.getSelection()?.removeAllRanges();
  if (current) showDetail(current);
  refresh();
}

/** @type {(changes: Record<string, string>) => void} */
function go(changes) {
  choose(changes);
  followAddress();
}

document.addEventListener("click", ({ target }) => {
  const changes = target instanceof Element && target.closest("[data-go]")?.getAttribute("data-go");
  if (changes) go(JSON.parse(changes));
});
for (const type of ["submit", "reset"]) {
  filterForm.addEventListener(type, (event) => {
    event.preventDefault();
    go(Object.fromEntries(FILTERS.map((name) => [name, type === "submit" ? filterForm[name].value : ""])));
  });
}
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", /** @type {HTMLFormElement} */ (event.target).token.value.trim());
  refresh();
});
dialog.addEventListener("close", () => (chosen("stall") || chosen("incident")) && !dialog.open && go({ stall: "", incident: "" }));
byId("timeline").addEventListener("scroll", () => current && showTimeline(current, embedded === null));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("popstate", followAddress);
followAddress();

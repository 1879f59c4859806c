// Gets the overview, from the proxy or from the report itself, and keeps the page in step with it.

const REFRESH_MS = 2000;
/** @type {Overview | null} */
const embedded = JSON.parse(byId("data").textContent ?? "null");
const filterForm = /** @type {HTMLFormElement} */ (byId("filters"));
const findForm = /** @type {HTMLFormElement} */ (byId("find"));
const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
/** @type {Overview | null} */
let current = null;
/** Counts requests, so that a slow answer cannot overwrite a newer one. */
let requests = 0;
let timer = 0;

/** @type {() => Promise<Overview>} */
async function fetchOverview() {
  const query = new URLSearchParams([...[...FILTERS, "find", "offset"].filter(chosen).map((name) => [name, chosen(name)]), ["limit", "500"]]);
  const token = sessionStorage.getItem("token");
  const options = { headers: new Headers(token ? { Authorization: `Bearer ${token}` } : {}), signal: AbortSignal.timeout(10e3) };
  const response = await fetch(`api/v1/overview?${query}`, options).catch(() => {
    throw new Error(`The proxy is unreachable.${current ? ` What is below is from ${clock(current.summary.now)}.` : ""} Trying again.`);
  });
  byId("sign-in").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(token ? "That token is wrong. Enter the one that the proxy was started with." : "This page needs the admin token.");
  const body = await response.json().catch(() => ({ error: `The proxy is unreachable: HTTP ${response.status}. Trying again.` }));
  if (body.error) throw new Error(body.error);
  return body;
}

/** @type {(overview: Overview) => Child[] | undefined} */
function chosenDetail(overview) {
  const stall = [...overview.stalls.items, ...overview.waits.items].find((each) => keyOf(each) === chosen("stall"));
  const incident = overview.incidents.items.find((each) => String(each.incident_id) === chosen("incident"));
  const fault = overview.faults.items.find((each) => String(each.fault_id) === chosen("fault"));
  const pause = overview.pauses.items.find((each) => pauseKey(each) === chosen("pause"));
  return (stall && stallDetail(stall)) ?? (incident && incidentDetail(incident)) ?? (fault && faultDetail(fault, overview)) ?? (pause && pauseDetail(pause, overview));
}

/** @type {(overview: Overview) => void} */
function showDetail(overview) {
  if (!Object.keys(NO_DETAIL).some(chosen)) return dialog.close();
  const gone = el("h2", { id: "dialog-title" }, "That is not among what is listed: it was dismissed, or is outside these filters or the history.");
  fill("detail", ...(chosenDetail(overview) ?? [gone]));
  if (!dialog.open) dialog.showModal();
}

/** @type {(overview: Overview) => void} */
function show(overview) {
  const { summary, clients, partitions } = overview;
  showsDates = (summary.first ?? summary.now).slice(0, 10) !== summary.now.slice(0, 10);
  const isMany = summary.fleet || summary.instances.length > 3;
  fill("source", isMany ? counted(summary.fleet?.sidecars ?? summary.instances.length, "sidecar") : summary.instances.join(", "));
  showVerdict(overview);
  showComparison(overview.comparison);
  showFindings(overview);
  for (const id of ["details", "underneath"]) byId(id).hidden = clients.total + partitions.total + overview.faults.total === 0 && !chosen("find");
  showTimeline(overview);
  showApps(overview);
  showIncidents(overview.incidents);
  showBrokers(overview);
  showPartitions(overview);
  showStalls("stalls", overview.stalls, "stall");
  showStalls("waits", overview.waits, "wait");
  showDetail(overview);
  const options = (/** @type {string[]} */ names) => [...new Set(names)].sort().slice(0, 500).map((value) => el("option", { value }));
  if (!chosen("client")) fill("client-names", ...options(clients.items.map((client) => client.client_id)));
  if (!chosen("topic") && !chosen("find")) fill("topic-names", ...options(partitions.items.map((partition) => partition.topic)));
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
  showBar(current?.summary, problem);
  document.body.classList.toggle("stale", Boolean(problem));
  // A hidden tab asks for nothing, and catches up when it is shown.
  if (!embedded) timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
}

/** @type {() => void} */
function followAddress() {
  for (const name of FILTERS) filterForm[name].value = chosen(name);
  findForm.find.value = chosen("find");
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
    go({ offset: "", ...Object.fromEntries(FILTERS.map((name) => [name, type === "submit" ? filterForm[name].value : ""])) });
  });
}
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", /** @type {HTMLFormElement} */ (event.target).token.value.trim());
  refresh();
});
findForm.addEventListener("submit", (event) => {
  event.preventDefault();
  go({ find: findForm.find.value, offset: "" });
});
dialog.addEventListener("close", () => Object.keys(NO_DETAIL).some(chosen) && !dialog.open && go(NO_DETAIL));
document.addEventListener("keydown", moveByArrow);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("popstate", followAddress);
followAddress();

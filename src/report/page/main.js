// Gets the overview, from the proxy or from the report itself, and keeps the page in step with it.

const REFRESH_MS = 2000;
/** How many entries of each list it asks for, beyond those that have been paged past. */
const LISTED = 500;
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
/** The section and the address of the button that opened the dialog, which a refresh may have replaced. */
let dialogOpener = ["", ""];

/** @type {() => Promise<Overview>} */
async function fetchOverview() {
  const limit = LISTED + Math.max(...["stalls", "waits", "errors"].map((name) => Number(chosen(name)) || 0));
  const query = new URLSearchParams([...[...FILTERS, "find", "offset", "sort"].filter(chosen).map((name) => [name, chosen(name)]), ["limit", String(limit)]]);
  const token = sessionStorage.getItem("token");
  // A header holds bytes, and a pasted token may hold any letter.
  const bytes = String.fromCodePoint(...new TextEncoder().encode(token ?? ""));
  const options = { headers: new Headers(token ? { Authorization: `Bearer ${bytes}` } : {}), signal: AbortSignal.timeout(10e3) };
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
  const partition = overview.partitions.items.find((each) => placeName(each) === chosen("lane"));
  const fault = overview.faults.items.find((each) => String(each.fault_id) === chosen("fault"));
  const pause = pauseAt(chosen("pause"), overview.pauses.items);
  return (stall && stallDetail(stall, overview)) ?? (partition && partitionDetail(partition, overview)) ?? (fault && faultDetail(fault, overview)) ?? (pause && pauseDetail(pause, overview));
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
  byId("details").hidden = clients.total + partitions.total + overview.faults.total === 0 && !chosen("find");
  showFaults(overview);
  showTimeline(overview);
  showApps(overview);
  showErrors(overview);
  showBrokers(overview);
  showPartitions(overview);
  showStalls("stalls", overview.stalls, "stall");
  showStalls("waits", overview.waits, "wait");
  showDetail(overview);
  const options = (/** @type {string[]} */ names) => [...new Set(names)].sort().slice(0, 500).map((value) => el("option", { value }));
  if (!chosen("client")) fill("client-names", ...options(clients.items.flatMap((client) => [client.app, client.client_id])));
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
  const button = target instanceof Element && target.closest("[data-go]");
  const changes = button && button.getAttribute("data-go");
  if (!changes) return;
  if (!dialog.open) dialogOpener = [button.closest("[id]")?.id ?? "", changes];
  go(JSON.parse(changes));
});
for (const type of ["submit", "reset"]) {
  filterForm.addEventListener(type, (event) => {
    event.preventDefault();
    go({ ...FIRST_PAGES, ...Object.fromEntries(FILTERS.map((name) => [name, type === "submit" ? filterForm[name].value : ""])) });
  });
}
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", /** @type {HTMLFormElement} */ (event.target).token.value.trim());
  refresh();
});
findForm.addEventListener("submit", (event) => {
  event.preventDefault();
  go({ find: findForm.find.value, ...FIRST_PAGES });
});
dialog.addEventListener("close", () => {
  if (dialog.open) return;
  const buttons = [...(document.getElementById(dialogOpener[0])?.querySelectorAll("button") ?? [])];
  (buttons.find((button) => button.dataset.go === dialogOpener[1]) ?? buttons[0])?.focus({ preventScroll: true });
  if (Object.keys(NO_DETAIL).some(chosen)) go(NO_DETAIL);
});
document.addEventListener("keydown", moveByArrow);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("popstate", followAddress);
followAddress();

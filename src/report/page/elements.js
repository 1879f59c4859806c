// Builds the page out of elements and text nodes. Nothing is ever parsed as HTML.

/** @type {(tag: string, attributes?: Record<string, string>, ...children: Child[]) => HTMLElement} */
function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    // The content security policy allows styles only through the object model.
    if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** @type {(children: Child[]) => (Node | string)[]} */
function present(children) {
  return children.filter((child) => child !== false && child !== null && child !== undefined);
}

/** @type {(id: string) => HTMLElement} */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Replaces a section's content if it has changed, keeping the reader's focus and selection.
 * @type {(id: string, ...children: Child[]) => void}
 */
function fill(id, ...children) {
  const target = byId(id);
  const fresh = /** @type {HTMLElement} */ (target.cloneNode(false));
  fresh.append(...present(children));
  const selection = document.getSelection();
  const selecting = selection?.isCollapsed === false && target.contains(selection.anchorNode);
  if (selecting || fresh.isEqualNode(target)) return;
  const focused = target.contains(document.activeElement) && document.activeElement?.getAttribute("data-go");
  target.replaceChildren(...fresh.childNodes);
  const again = [...target.querySelectorAll("button")].find((button) => button.dataset.go === focused);
  again?.focus({ preventScroll: true });
}

/** A button that changes the address. @type {(changes: Record<string, string>, ...children: Child[]) => HTMLElement} */
function link(changes, ...children) {
  return el("button", { type: "button", class: "link", "data-go": JSON.stringify(changes) }, ...children);
}

/** A client id or topic, cut to fit. @type {(text: string) => HTMLElement} */
function named(text) {
  return el("span", { class: "name", title: text }, text || "(no id)");
}

/** @type {(tone: string, text: string) => HTMLElement} */
function badge(tone, text) {
  return el("span", { class: `badge ${tone}` }, text);
}

/** @type {(text: string) => HTMLElement} */
function note(text) {
  return el("p", { class: "note" }, text);
}

/** Headings that begin with ">" are figures. @type {(headings: string[], rows: Child[][]) => HTMLElement} */
function table(headings, rows) {
  const classOf = (/** @type {number} */ index) => (headings[index]?.startsWith(">") ? "figure" : "");
  const head = headings.map((text, index) => el("th", { scope: "col", class: classOf(index) }, text.replace(">", "")));
  const body = rows.map((row) => el("tr", {}, ...row.map((cell, index) => el("td", { class: classOf(index) }, cell))));
  return el("table", {}, el("thead", {}, el("tr", {}, ...head)), el("tbody", {}, ...body));
}

/** Milliseconds as people say them. @type {(millis: number | null | undefined) => string} */
function span(millis) {
  if (millis === null || millis === undefined) return "–";
  if (millis === 0) return "0";
  if (millis < 999.5) return `${millis.toFixed(millis < 10 ? 1 : 0)} ms`;
  if (millis < 120e3) return `${(millis / 1e3).toFixed(1)} s`;
  return millis < 7200e3 ? `${(millis / 60e3).toFixed(1)} min` : `${(millis / 3600e3).toFixed(1)} h`;
}

/** @type {(count: number, noun: string) => string} */
function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @type {(counts: Counts) => number} */
function total(counts) {
  return Object.values(counts).reduce((sum, count) => sum + count, 0);
}

/** The time of day in UTC, as the event log has it. @type {(time: string | number) => string} */
function clock(time) {
  return `${new Date(time).toISOString().slice(11, 19)}Z`;
}

/** @type {(label: string) => string} */
function spoken(label) {
  return label.replaceAll("_", " ");
}

/** How far across a chart a time lies, in percent. @type {(stretch: Stretch, time: number) => number} */
function across({ from, to }, time) {
  return Math.min(100, Math.max(0, ((time - from) / (to - from || 1)) * 100));
}

/** @type {(stretch: Stretch, start: number, end: number) => string} */
function placed(stretch, start, end) {
  const left = across(stretch, start);
  return `left:min(${left.toFixed(2)}%,100% - 4px);width:${(across(stretch, end) - left).toFixed(2)}%`;
}

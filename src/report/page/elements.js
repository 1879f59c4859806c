// Builds the page out of elements and text nodes. Nothing is ever parsed as HTML.

/** How many letters at the end of a name are always shown. */
const NAME_END = 12;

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

/** The sections that are out of date, because replacing them would lose the reader's selection. @type {Set<string>} */
const onHold = new Set();

/**
 * Replaces a section's content if it has changed, keeping the reader's focus and selection.
 * @type {(id: string, ...children: Child[]) => void}
 */
function fill(id, ...children) {
  const target = byId(id);
  const fresh = /** @type {HTMLElement} */ (target.cloneNode(false));
  fresh.append(...present(children));
  const focused = target.contains(document.activeElement) && document.activeElement?.getAttribute("data-go");
  const buttons = [...fresh.querySelectorAll("button")];
  // What had the focus may have become part of something else, and then its neighbour gets it.
  const place = [...target.querySelectorAll("button")].findIndex((button) => button === document.activeElement);
  const again = buttons.find((button) => button.dataset.go === focused) ?? buttons[Math.min(place, buttons.length - 1)];
  if (target.hasAttribute("data-arrows")) tabTo(buttons, again ?? buttons[0]);
  onHold.delete(id);
  if (fresh.isEqualNode(target)) return;
  const selection = document.getSelection();
  if (selection?.isCollapsed === false && target.contains(selection.anchorNode)) return void onHold.add(id);
  target.replaceChildren(...fresh.childNodes);
  again?.focus({ preventScroll: true });
}

/** A chart is one Tab stop, and the arrow keys move inside it. @type {(buttons: HTMLElement[], stop: HTMLElement | undefined) => void} */
function tabTo(buttons, stop) {
  for (const button of buttons) button.tabIndex = button === stop ? 0 : -1;
}

/** @type {(event: KeyboardEvent) => void} */
function moveByArrow(event) {
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  const buttons = [...(document.activeElement?.closest("[data-arrows]")?.querySelectorAll("button") ?? [])];
  const next = step && buttons[buttons.findIndex((button) => button === document.activeElement) + step];
  if (!next) return;
  event.preventDefault();
  tabTo(buttons, next);
  next.focus();
}

/** A button that changes the address. @type {(changes: Record<string, string>, ...children: Child[]) => HTMLElement} */
function link(changes, ...children) {
  return el("button", { type: "button", class: "link", "data-go": JSON.stringify(changes) }, ...children);
}

/** A client id or topic. A long one is cut in the middle, since its end tells it apart. @type {(text: string) => HTMLElement} */
function named(text) {
  const letters = [...(text || "(no id)")];
  const end = letters.length > 2 * NAME_END ? letters.splice(-NAME_END).join("") : "";
  return el("span", { class: "name", title: text, ...(end && { role: "img", "aria-label": text }) }, el("span", { class: end ? "cut" : "" }, letters.join("")), end);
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
  const body = rows.map((row) => el("tr", {}, ...row.map((cell, index) => el("td", { class: classOf(index), "data-heading": headings[index].replace(">", "") }, cell))));
  return el("table", {}, el("thead", {}, el("tr", {}, ...head)), el("tbody", {}, ...body));
}

/** @type {(label: string, text: string | null | undefined) => Child} */
function labelled(label, text) {
  return text ? el("p", {}, el("b", {}, `${label}: `), text) : null;
}

/** One page of a list. The address holds, under `name`, how many entries come before it.
 * @type {<T>(name: string, list: Page<T>, size: number, noun: string) => { shown: T[], pager: Child }} */
function paged(name, list, size, noun) {
  const offset = Number(chosen(name)) < list.items.length ? Number(chosen(name)) : 0;
  const shown = list.items.slice(offset, offset + size);
  const hasNext = offset + size < list.items.length;
  return { shown, pager: list.total > size && el("p", { class: "note" }, ...pageLinks(name, { offset, size, hasNext }, shown.length, counted(list.total, noun))) };
}

/** @type {(name: string, page: { offset: number, size: number, hasNext: boolean }, shown: number, all: string) => Child[]} */
function pageLinks(name, { offset, size, hasNext }, shown, all) {
  return [
    `${shown ? `${(offset + 1).toLocaleString("en")} to ${(offset + shown).toLocaleString("en")}` : "None"} of ${all}. `,
    hasNext && link({ [name]: String(offset + size) }, "Next"), " ",
    offset > 0 && link({ [name]: offset > size ? String(offset - size) : "" }, "Previous"), " ",
  ];
}

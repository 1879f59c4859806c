// What the charts share: an axis of time, and marks along it that do not hide each other.

const TICK_SECONDS = [0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600, 86400, 604800];
/** In percent of a chart's width. */
const NARROWEST_MARK = 1.5;
/** Room for a number and a count. */
const NARROWEST_BUTTON_PX = 40;
const DAY_MS = 86400e3;

/** How far across a chart a time lies, in percent. @type {(stretch: Stretch, time: number) => number} */
function across({ from, to }, time) {
  return Math.min(100, Math.max(0, ((time - from) / (to - from || 1)) * 100));
}

/** @type {(stretch: Stretch, start: number, end: number) => string} */
function placed(stretch, start, end) {
  const left = across(stretch, start);
  return `left:min(${left.toFixed(2)}%,100% - var(--least,2px));width:${(across(stretch, end) - left).toFixed(2)}%`;
}

/** @type {(stretch: Stretch) => HTMLElement} */
function axis(stretch) {
  const length = stretch.to - stretch.from;
  const step = 1000 * (TICK_SECONDS.find((seconds) => length / (seconds * 1000) <= 7) ?? length / 7000);
  const [from, to] = step < 1000 ? [14, 21] : showsDates && step >= 60e3 ? [5, 16] : [11, 19];
  const ticks = [];
  for (let time = Math.ceil(stretch.from / step) * step; across(stretch, time) < 92; time += step) {
    const label = new Date(time).toISOString().slice(from, to).replace("T", " ");
    ticks.push(el("span", { class: "tick", style: `left:${across(stretch, time).toFixed(2)}%` }, label));
  }
  const day = length < DAY_MS ? `${new Date(stretch.from).toISOString().slice(0, 10)}, ` : "";
  return lane("axis", el("small", {}, `${day}UTC`), ticks);
}

/** @type {(kind: string, label: Child, marks: Child[], figure?: string) => HTMLElement} */
function lane(kind, label, marks, figure) {
  return el("div", { class: `lane ${kind}` }, el("div", {}, label, figure && el("small", {}, figure)), el("div", { class: "track" }, ...marks));
}

/** The address that shows only this time. @type {(start: number, end: number | null) => Record<string, string>} */
function zoom(start, end) {
  const margin = Math.max(200, ((end ?? start) - start) / 10);
  return { around: "", since: new Date(start - margin).toISOString(), until: end === null ? "" : new Date(end + margin).toISOString(), ...NO_DETAIL };
}

/** Those that would be drawn over each other form a group. @type {<T extends Stretch>(stretch: Stretch, marks: T[], narrowest?: number) => T[][]} */
function crowds(stretch, marks, narrowest = NARROWEST_MARK) {
  const groups = [];
  let edge = -Infinity;
  for (const mark of marks.filter(({ from, to }) => to >= stretch.from && from <= stretch.to).sort((a, b) => a.from - b.from)) {
    const left = Math.min(across(stretch, mark.from), 100 - narrowest);
    if (left >= edge) groups.push([mark]);
    else groups[groups.length - 1].push(mark);
    edge = Math.max(edge, left + narrowest, across(stretch, mark.to));
  }
  return groups;
}

/**
 * Each mark is drawn at its own place and length. A button lies over each group, names its weightiest, and zooms in.
 * @type {(stretch: Stretch, marks: Mark[], noun: string) => HTMLElement[]}
 */
function drawn(stretch, marks, noun) {
  const trackWidth = byId("timeline").clientWidth - Number.parseFloat(getComputedStyle(document.body).getPropertyValue("--label"));
  return crowds(stretch, marks, (100 * NARROWEST_BUTTON_PX) / Math.max(trackWidth, 200)).flatMap((group) => {
    const [from, to] = [group[0].from, Math.max(...group.map((mark) => mark.to))];
    const main = group.reduce((most, mark) => (mark.weight > most.weight ? mark : most));
    // Zooming cannot part those that really overlap.
    const canPart = group.some((mark) => mark.from > main.to || mark.to < main.from) && to - from < (stretch.to - stretch.from) / 2;
    const button = link(canPart ? zoom(from, to) : main.go, main.label && el("span", { class: "label" }, main.label), group.length > 1 && el("b", { class: "count" }, `+${group.length - 1}`));
    button.className = "mark";
    button.title = group.length > 1 ? `${counted(group.length, noun)}. The worst: ${main.title}` : main.title;
    button.ariaLabel = button.title;
    button.style.cssText = `--least:${NARROWEST_BUTTON_PX - 2}px;${placed(stretch, from, to)}`;
    return [...group.map((mark) => el("span", { class: `extent ${mark.kind}`, style: placed(stretch, mark.from, mark.to) }, ...mark.content)), button];
  });
}

// Figures and times as people say them.

/** Set when the events span more than one day. */
let showsDates = false;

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

/** In UTC, and in a form that the filters accept. @type {(time: string | number) => string} */
function clock(time) {
  return `${new Date(time).toISOString().slice(showsDates ? 0 : 11, 19).replace("T", " ")}Z`;
}

/** @type {(label: string) => string} */
function spoken(label) {
  return label.replaceAll("_", " ");
}

/** Such as "hang of broker 3". @type {(fault: Fault) => string} */
function faultName({ kind, broker }) {
  return broker === null ? spoken(kind) : `${spoken(kind.replace("broker_", ""))} of broker ${broker}`;
}

/** Such as "The 15 longest of 600 stalls." @type {(shown: number, total: number, which: string, noun: string) => HTMLElement | false} */
function shortened(shown, total, which, noun) {
  return total > shown && note(`These are the ${shown.toLocaleString("en")} ${which} of ${counted(total, noun)}.`);
}

/** @type {(place: { topic: string, partition: number | null }) => string} */
function placeName({ topic, partition }) {
  return partition === null ? topic : `${topic}/${partition}`;
}

// Leaders per broker over time, on one scale, so that flapping and imbalance show.

const BROKERS_SHOWN = 30;

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: Element[]) => Element} */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @type {(broker: Broker, most: number, stretch: Stretch) => HTMLElement} */
function brokerRow(broker, most, stretch) {
  const x = (/** @type {string} */ time) => across(stretch, Date.parse(time));
  const y = (/** @type {number} */ count) => (100 - (count / most) * 92).toFixed(1);
  const steps = broker.leaders_over_time.map(([time, count]) => `H${x(time).toFixed(2)}V${y(count)}`).join("");
  const outages = broker.outages.map(([went, back]) => shape("rect", { class: "outage", x: x(went), width: (back ? x(back) : 100) - x(went), height: 100 }));
  const history = `Leaders of broker ${broker.broker}: ${broker.leaders_over_time.slice(-12).map(([, count]) => count).join(", then ")}`;
  const state = !broker.reachable ? "unreachable" : !broker.listed && "unlisted";
  return el("div", { class: "broker" },
    el("div", {}, el("b", {}, `Broker ${broker.broker} `), state && badge("bad", state),
      el("small", {}, `leads ${broker.leaders}, preferred ${broker.preferred}`), broker.outages.length > 0 && el("small", {}, `away ${counted(broker.outages.length, "time")} (shaded)`)),
    shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": history },
      shape("path", { class: "count", d: `M-1 101${steps}H101V101Z` }), ...outages, shape("path", { class: "preferred", d: `M0 ${y(broker.preferred)}H100` })));
}

/** @type {(overview: Overview) => void} */
function showBrokers({ summary, brokers: { items, total } }) {
  const shown = [...items].sort((a, b) => (total > BROKERS_SHOWN ? b.leaders_over_time.length - a.leaders_over_time.length : 0)).slice(0, BROKERS_SHOWN);
  const most = Math.max(1, ...shown.flatMap((broker) => [broker.preferred, ...broker.leaders_over_time.map(([, count]) => count)]));
  fill("brokers", ...shown.map((broker) => brokerRow(broker, most, stretchOf(summary))),
    total === 0 && note("No Metadata response has been seen yet."), total > BROKERS_SHOWN && note(`And ${total - BROKERS_SHOWN} steadier brokers.`));
}

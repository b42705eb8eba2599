// Calls, errors and latency over the time that the page knows of.

import { h, svg } from "../lib/dom.js";
import { count, now, span, took } from "../lib/format.js";
import { CHART_SEC, store } from "../lib/store.js";

const BARS = 30;
const WIDTHS_SEC = [2, 4, 10, 20, CHART_SEC / BARS];
const HEIGHT = 36;

const quantile = (values, share) => values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * share)];

export function measure() {
  const known = now() - Math.max(store.knownSince, Math.min(now(), ...store.seconds.keys()));
  const width = WIDTHS_SEC.find((each) => each * (BARS - 1) >= known) ?? WIDTHS_SEC.at(-1);
  const start = (Math.floor(now() / width) - BARS + 1) * width;
  const bars = Array.from({ length: BARS }, () => ({ calls: 0, errors: 0, durations: [] }));
  for (const [second, { calls, errors, durations }] of store.seconds) {
    const bar = bars[Math.floor((second - start) / width)];
    if (!bar) continue;
    bar.calls += calls;
    bar.errors += errors;
    bar.durations.push(...durations);
  }
  const all = bars.flatMap((bar) => bar.durations);
  return {
    period: span(store.knownSince > start ? now() - store.knownSince : width * BARS),
    calls: bars.map((bar) => bar.calls),
    errors: bars.map((bar) => bar.errors),
    medians: bars.map((bar) => quantile(bar.durations, 0.5) ?? 0),
    median: quantile(all, 0.5),
    slow: quantile(all, 0.95),
  };
}

function tile(kind, label, value, note, series, most = Math.max(...series)) {
  const bar = (each, index) => {
    const height = each ? Math.max(3, (each / most) * HEIGHT) : 1.5;
    return svg(`rect.${each ? "" : "none"}`, { x: index * 6, y: HEIGHT - height, width: 4, height, rx: 0.75 });
  };
  const box = { viewBox: `0 0 ${BARS * 6 - 2} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return h(
    `.tile.${kind}`,
    h("div", h("span.label", label), h("strong", value), h("span.hint", note)),
    svg("svg", box, series.map(bar)),
  );
}

export function drawChart({ period, calls, errors, medians, median, slow }) {
  const [made, failed] = [calls, errors].map((series) => series.reduce((sum, each) => sum + each));
  return [
    tile("calls", "Calls", count(made), `last ${period}`, calls),
    tile(
      "errors",
      "Failed",
      count(failed),
      `${made ? Math.round((100 * failed) / made) : 0}% of calls`,
      errors,
      Math.max(...calls),
    ),
    tile(
      "latency",
      "Median time",
      median === undefined ? "–" : took(median),
      slow === undefined ? "no calls" : `p95 ${took(slow)}`,
      medians,
    ),
  ];
}

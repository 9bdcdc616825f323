// Charts of usage rows, as stacked bars.

import { h } from "./dom.js";
import { count, dotted, rounded, whole } from "./format.js";
import { hint } from "./widgets.js";

const KINDS = { cached: "In, cached", uncached: "In, not cached", out: "Out" };

export const total = (row) => row.tokens_in + row.tokens_out;

const largest = (rows) => rows.reduce((most, row) => Math.max(most, total(row)), 1);

export function legend() {
  const swatches = Object.entries(KINDS).map(([kind, name]) => h(`span.swatch.${kind}`, {}, name));
  return h("p.swatches.hint", {}, ...swatches);
}

/** A column for each of the `days`, with or without a row. Pointing at one gives its figures. */
export function dayChart(days, rows) {
  const [rowOf, most] = [new Map(rows.map((row) => [row.day, row])), largest(rows)];
  const readout = h("p.hint.readout", {}, describe(rows.at(-1).day, rows.at(-1)));
  const columns = days.map((day) => {
    const row = rowOf.get(day);
    const ariaLabel = row ? describe(day, row) : `${day} · no requests`;
    const onpointerenter = () => (readout.textContent = ariaLabel);
    const parts = row ? segments(row, most, "height") : [];
    return h("div", { role: "img", ariaLabel, onpointerenter }, ...parts);
  });
  const axis = h("p.axis.hint", {}, h("span", {}, days[0]), h("span", {}, days.at(-1)));
  const scale = hint(`${rounded(most)} tokens`);
  return h("div", {}, scale, h("div.columns", {}, ...columns), axis, readout);
}

/** A bar for each key or model, with the largest first. */
export function ranking(rows, dimension) {
  const most = largest(rows);
  const items = rows
    .toSorted((a, b) => total(b) - total(a))
    .map((row) => {
      const name = row[dimension] || `(no ${dimension})`;
      const bar = h("div.bar", {}, ...segments(row, most, "width"));
      const label = [h("span", {}, name), h("span.hint", {}, rounded(total(row)))];
      return h("li", { title: describe(name, row) }, h("p.axis", {}, ...label), bar);
    });
  return h("ol.ranking.scrolling", { tabIndex: 0 }, ...items);
}

function segments({ tokens_in, tokens_cached, tokens_out }, most, side) {
  const tokens = { cached: tokens_cached, uncached: tokens_in - tokens_cached, out: tokens_out };
  return Object.keys(KINDS).map((kind) => {
    const segment = h(`span.${kind}`);
    segment.style[side] = `${(100 * tokens[kind]) / most}%`;
    return segment;
  });
}

const describe = (name, row) =>
  dotted(
    name,
    `${whole(row.tokens_in)} in`,
    `${whole(row.tokens_cached)} cached`,
    `${whole(row.tokens_out)} out`,
    count(row.requests, "request"),
    row.errors && count(row.errors, "error"),
  );

// The small parts that several pages are made of.

import { announce, button, h, uniqueId } from "./dom.js";

export const hint = (...children) => h("p.hint", {}, ...children);

/** An error's place, which is hidden while it is empty. */
export const problem = (...children) => h("p.problem", { role: "alert" }, ...children);

/** `tone` is a class of pages.css: `good`, `busy` or `bad`. Without one, the badge is grey. */
export const badge = (text, tone) => h(tone ? `span.badge.${tone}` : "span.badge", {}, text);

export const card = (title, ...children) =>
  h("section.card", { ariaLabel: title }, h("h3", {}, title), ...children);

/** Text of any length in a box, which the keys can scroll. */
export const textBox = (label, ...children) =>
  h("div.text-box", { tabIndex: 0, role: "group", ariaLabel: label, dir: "ltr" }, ...children);

/** Text boxes to compare, from `{ label: children }`. */
export function sideBySide(boxes) {
  const side = ([label, children]) => h("div.side", {}, hint(label), textBox(label, ...children));
  return h("div.halves", {}, ...Object.entries(boxes).map(side));
}

/** A control under its label. */
export function field(label, control) {
  control.id = uniqueId();
  return h("div.field", {}, h("label", { htmlFor: control.id }, label), control);
}

export const checkbox = (properties) => h("input", { type: "checkbox", ...properties });

/** A checkbox before its label. */
export const checkField = (label, box) => h("label.check", {}, box, label);

/** Large figures, from `{ name: value }`. One that is null or undefined is left out. */
export function figures(values) {
  const pairs = Object.entries(values)
    .filter(([, value]) => value !== null && value !== undefined)
    .map(([name, value]) => h("div", {}, h("dt.hint", {}, name), h("dd", {}, String(value))));
  return h("dl.figures", {}, ...pairs);
}

/**
 * A button that copies `text`, and says so in `note`. A page that came by plain HTTP from another
 * machine has no clipboard, so there it calls `select`, and the user copies.
 */
export function copyButton(selector, text, note, select) {
  return button(selector, "Copy", async () => {
    try {
      await navigator.clipboard.writeText(text);
      note.textContent = "Copied.";
    } catch {
      select();
      note.textContent = "It is selected. Press Ctrl+C or ⌘C to copy it.";
    }
    announce(note.textContent);
  });
}

// Where a captured request's prompt parts from the one before it, as a diff.

import { h } from "./dom.js";
import { card, hint, sideBySide } from "./widgets.js";

const CONTEXT = 40;

export function cacheBreak({ prompt, previous, cache_break: found }) {
  if (!previous && prompt === null) return null;
  if (!previous) return card("Cache", hint("No earlier request is kept to compare this one with."));
  const link = h("a", { href: `#requests/${previous}` }, "the previous request");
  if (!found) {
    return card("Cache", hint("Nothing broke the cache: this prompt and ", link, " agree."));
  }
  const before = Array.from(found.before).slice(-CONTEXT).join("");
  const { was, now, after } = narrow(found);
  const around = (change) => [`…${before}`, change, `${after}…`];
  const cause = found.image ? "The text is the same, but an image is not." : "";
  return card(
    "Where the cache broke",
    hint("This prompt parts from ", link, ` ${place(found)}. ${cause}`),
    sideBySide({ Was: around(h("del", {}, was)), Now: around(h("ins", {}, now)) }),
  );
}

function place({ message, role, tool }) {
  if (tool !== null) return `in the tool “${tool}”`;
  return message === null ? "in the template's own text" : `in message ${message} (${role})`;
}

/** Cut both texts where they agree again. `after` is the start of what they then share. */
function narrow({ was, now }) {
  const characters = Array.from(was);
  for (let at = 0; at + CONTEXT <= characters.length; at++) {
    const after = characters.slice(at, at + CONTEXT).join("");
    const end = now.indexOf(after);
    if (end >= 0) return { was: characters.slice(0, at).join(""), now: now.slice(0, end), after };
  }
  return { was, now, after: "" };
}

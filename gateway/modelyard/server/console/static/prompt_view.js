// A captured request's exact prompt, with its control tokens marked and its cached part shaded.

import { button, h } from "./dom.js";
import { count, whole } from "./format.js";
import { hint, textBox } from "./widgets.js";

/** `record` is an answer of `GET /admin/requests/{id}`. */
export function promptView(record) {
  if (record.prompt === null) return hint(whyNoPrompt(record));
  const characters = Array.from(record.prompt); // The API counts code points, not UTF-16 units.
  const controls = record.control_tokens ?? [];
  const edge = record.cached_characters ?? 0;
  const cached = marked(h("span.cached"), characters, controls, 0, edge);
  const fresh = marked(h("span"), characters, controls, edge, characters.length);
  const legend = h(
    "p.swatches.hint",
    {},
    record.control_tokens && h("span", {}, h("mark", {}, "control token")),
    h("span", {}, h(edge ? "span.cached" : "span", {}, cachedShare(record))),
    edge > 0 && button("button.plain", "Go to where the cache ends", goToEdge),
  );
  const text = textBox("Prompt text", cached, fresh);
  return h("div.prompt-view", {}, text, legend, ...caveats(record).map((each) => hint(each)));
}

function goToEdge({ target }) {
  const text = target.closest(".prompt-view").firstChild;
  text.scrollTop = text.lastChild.offsetTop - text.clientHeight / 2;
}

/** Fill `element` with the characters from `start` to `end`, and mark the control tokens. */
function marked(element, characters, controls, start, end) {
  const slice = (from, to) => characters.slice(from, to).join("");
  let at = start;
  for (const control of controls) {
    const [from, to] = [Math.max(control[0], at), Math.min(control[1], end)];
    if (from >= to) continue;
    element.append(slice(at, from), h("mark", {}, slice(from, to)));
    at = to;
  }
  element.append(slice(at, end));
  return element;
}

const cachedShare = ({ cached_tokens, prompt_tokens }) =>
  `${whole(cached_tokens)} of ${count(prompt_tokens, "token")} cached`;

function caveats({ control_tokens, cached_characters, cached_tokens, shortened }) {
  return [
    !control_tokens && "Control tokens are marked only while the model is loaded.",
    cached_tokens && cached_characters === null && "Where the cached part ends is not known.",
    shortened && "The request was too large to keep whole, so some text is cut short.",
  ].filter(Boolean);
}

function whyNoPrompt({ outcome, attempts }) {
  if (outcome === "running" && !attempts.length) return "The prompt has not been rendered yet.";
  if (!attempts.length) return "The request ended before a prompt was rendered.";
  return "There is no prompt to show. An upstream rendered it, or this kind of request has none.";
}

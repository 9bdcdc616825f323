// A reply's tokens, coloured by a measure, and the alternatives to the selected one. Tokens that
// share a character are shown together, as one group.

import { bytesOf, endsInside, hidesTokens, spell } from "./characters.js";
import { h, onArrows, uniqueId } from "./dom.js";
import { count, dotted, percent } from "./format.js";
import { isLowerBound, likelier, probability, reluctance } from "./reluctance.js";
import { hint } from "./widgets.js";

const SHOWN_ALTERNATIVES = 5;
const HIDDEN_TOKENS =
  "This character took several tokens, and the engine reports only the last. The choice was made " +
  "at the first.";

const together = (group) => group.reduce((product, token) => product * probability(token), 1);
const highest = (group, score) => group.reduce((a, b) => (score(b) > score(a) ? b : a));

// A group's shade is the number of `steps` that it has passed: the darker, the more remarkable.
// Its `decisive` token is the one whose candidates are shown.
export const PROBABILITY = {
  name: "probability",
  about: "The model's own probability for each token. Select one to see what else it had in mind.",
  steps: [0.9, 0.6, 0.3, 0.1],
  legend: ["sure", "unsure"],
  decisive: (group) => highest(group, (token) => -probability(token)),
  passes: (group, step) => together(group) < step,
  figure: (group) => percent(together(group)),
  summarize: (all) => count(all, "token"),
  verdict: () => "",
};

export const RELUCTANCE = {
  name: "reluctance",
  about:
    "The probability that the model gave to forbidden tokens which it preferred to its choice.",
  steps: [0, 0.25, 0.5, 0.75],
  legend: ["willing", "forced"],
  decisive: (group) => highest(group, reluctance),
  passes: (group, step) => group.some((token) => reluctance(token) > step),
  figure(group) {
    const token = highest(group, reluctance);
    return `${isLowerBound(token) ? "at least " : ""}${percent(reluctance(token))}`;
  },
  summarize: (all, shaded) =>
    `The schema overruled the model at ${shaded} of ${count(all, "token")}`,
  verdict: (token, other) => (likelier(token).includes(other) ? "forbidden" : ""),
};

export class TokenView {
  #measure;
  #groups = new Map();
  #pending = [];
  #count = 0;
  #shaded = 0;
  #unknown = 0;
  #darkest = -1;
  #selected = null;
  #chosenByUser = false;
  #list = h("div.tokens", { role: "listbox", tabIndex: 0, ariaOrientation: "horizontal" });
  #summary = h("span");
  #inspector = h("div.inspector");

  constructor(measure) {
    this.#measure = measure;
    this.#list.ariaLabel = `Tokens by ${measure.name}`;
    const swatches = [0, 1, 2, 3, 4].map((shade) => h(`i.shade-${shade}`));
    const [light, dark] = measure.legend;
    const legend = h(
      "span.legend",
      { ariaHidden: "true" },
      light,
      h("span", {}, ...swatches),
      dark,
    );
    const caption = h("p.caption", {}, this.#summary, legend);
    const about = hint(measure.about);
    this.element = h(`div.${measure.name}`, {}, about, this.#list, caption, this.#inspector);

    const choose = (option) => {
      this.#chosenByUser = true;
      this.#select(option);
      option.scrollIntoView({ block: "nearest" });
    };
    this.#list.addEventListener("click", ({ target }) => {
      if (this.#groups.has(target)) choose(target);
    });
    onArrows(this.#list, () => [...this.#groups.keys()], choose);
  }

  add(token) {
    this.#pending.push(token);
    if (!endsInside(bytesOf(this.#pending))) this.flush();
  }

  /** Show the tokens that wait. The latest of the darkest is selected, until the user picks one. */
  flush() {
    const group = this.#pending.splice(0);
    if (!group.length) return;
    const { steps, passes, summarize } = this.#measure;
    const isUnknown = group.some(hidesTokens);
    const shade = isUnknown ? 0 : steps.filter((step) => passes(group, step)).length;
    const [bytes, title] = [bytesOf(group), this.#describe(group)];
    const option = h(
      isUnknown ? "span.unknown" : `span.shade-${shade}`,
      { role: "option", id: uniqueId(), ariaLabel: `${visible(bytes)}, ${title}`, title },
      spell(bytes).replaceAll("\n", "↵\n") + (endsInside(bytes) ? "…" : ""),
    );
    this.#groups.set(option, group);
    this.#list.append(option);

    this.#count += group.length;
    if (shade > 0) this.#shaded += group.filter((token) => passes([token], steps[0])).length;
    if (isUnknown) this.#unknown += 1;
    const unknown = this.#unknown && `${this.#unknown} unknown`;
    this.#summary.textContent = dotted(summarize(this.#count, this.#shaded), unknown);
    if (shade >= this.#darkest && !this.#chosenByUser) {
      this.#darkest = shade;
      this.#select(option);
    }
  }

  #describe(group) {
    const { name, figure } = this.#measure;
    return `${name} ${group.some(hidesTokens) ? "unknown" : figure(group)}`;
  }

  #select(option) {
    if (this.#selected) this.#selected.ariaSelected = null;
    this.#selected = option;
    option.ariaSelected = "true";
    this.#list.setAttribute("aria-activedescendant", option.id);
    this.#inspector.replaceChildren(this.#alternatives(this.#groups.get(option)));
  }

  #alternatives(group) {
    if (group.some(hidesTokens)) return hint(HIDDEN_TOKENS);
    const token = this.#measure.decisive(group);
    const before = group.slice(0, group.indexOf(token));
    const isChosen = (other) => other.token === token.token && other.logprob === token.logprob;
    const shown = token.top_logprobs.slice(0, SHOWN_ALTERNATIVES);
    const rows = (shown.some(isChosen) ? shown : [...shown, token]).map((other) => {
      const verdict = isChosen(other) ? "chosen" : this.#measure.verdict(token, other);
      const text = visible(bytesOf(isChosen(other) ? group : [...before, other]));
      return h(
        "tr",
        { className: verdict },
        h("th", { scope: "row" }, h("code", {}, text)),
        h("td.gauge", {}, h("meter", { value: probability(other), ariaHidden: "true" })),
        h("td.number", {}, percent(probability(other))),
        h("td.verdict", {}, verdict),
      );
    });
    const caption = dotted(
      `Candidates for “${visible(bytesOf(group))}”`,
      group.length > 1 && `at token ${before.length + 1} of its ${group.length}`,
      this.#describe(group),
    );
    return h("table", {}, h("caption", {}, caption), h("tbody", {}, ...rows));
  }
}

/** Text with its white space in sight. llama.cpp gives a control token no text. */
function visible(bytes) {
  const marks = { " ": "␣", "\n": "↵", "\t": "⇥" };
  const whole = spell(bytes).replace(/[ \n\t]/g, (space) => marks[space]);
  return endsInside(bytes) ? `${whole}(part of a character)` : whole || "(control token)";
}

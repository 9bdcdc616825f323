// Tokens by day, key and model. An admin sees everyone's, and any other key its own.

import { button, h } from "./dom.js";
import { percent, rounded, whole } from "./format.js";
import { LivePage } from "./live_page.js";
import { Table } from "./table.js";
import { dayChart, legend, ranking, total } from "./usage_charts.js";
import { PERIODS, readCsv, readReport } from "./usage_report.js";
import { card, field, figures, hint, problem } from "./widgets.js";

export class UsagePage {
  /** Whether the key has been found not to be an admin's. */
  #isOwn = false;
  #period = h(
    "select",
    { onchange: () => this.#page.refresh() },
    ...Object.keys(PERIODS).map((name) => h("option", {}, name)),
  );
  #download = button("button", "Download CSV", () => this.#save());
  #problem = problem();
  #parts = h("div.stack");
  #page = new LivePage("usage", {
    header: [h("h2", {}, "Usage")],
    content: [
      h("div.filters", {}, field("Period", this.#period), this.#download),
      this.#problem,
      this.#parts,
    ],
    load: () => this.#read(),
    draw: (report) => this.#draw(report),
    isFinal: () => true, // To draw again would move the lists under their reader.
  });

  show() {
    this.#isOwn = false;
    this.#page.open();
  }

  get #days() {
    return PERIODS[this.#period.value]();
  }

  async #read() {
    try {
      return await readReport(this.#days, this.#isOwn);
    } catch (error) {
      if (error.status !== 403 || this.#isOwn) throw error;
      this.#isOwn = true;
      return this.#read();
    }
  }

  #draw({ days, own, byDay, byKey, byModel, budgets }) {
    const whose = own === undefined ? "all keys" : `the key “${own}”`;
    const scope = hint(`The usage of ${whose}, from ${days[0]} to ${days.at(-1)} in UTC.`);
    const rankings = [
      own === undefined && card("By key", ranking(byKey, "key")),
      card("By model", ranking(byModel, "model")),
    ];
    const parts = [
      h("div.card", {}, totals(byDay), scope),
      byDay.length > 0 && card("By day", dayChart(days, byDay), legend()),
      byDay.length > 0 && h("div.halves", {}, ...rankings),
      card("Budgets", budgetTable(budgets)),
    ];
    this.#parts.replaceChildren(...parts.filter(Boolean));
  }

  async #save() {
    if (this.#download.ariaDisabled) return;
    this.#download.ariaDisabled = "true";
    this.#problem.textContent = "";
    try {
      const days = this.#days;
      const href = URL.createObjectURL(await readCsv(days, this.#isOwn));
      h("a", { href, download: `usage-${days[0]}-to-${days.at(-1)}.csv` }).click();
      URL.revokeObjectURL(href);
    } catch (error) {
      this.#problem.textContent = error.message;
    }
    this.#download.ariaDisabled = null;
  }
}

function totals(rows) {
  const sum = (of) => rows.reduce((soFar, row) => soFar + of(row), 0);
  const [tokensIn, cached] = [sum((row) => row.tokens_in), sum((row) => row.tokens_cached)];
  return figures({
    Tokens: rounded(sum(total)),
    In: rounded(tokensIn),
    Cached: tokensIn ? percent(cached / tokensIn) : "–",
    Out: rounded(sum((row) => row.tokens_out)),
    Requests: whole(sum((row) => row.requests)),
    Errors: whole(sum((row) => row.errors)),
  });
}

/** Those that are nearest to their limit come first. */
function budgetTable(budgets) {
  if (!budgets.length) return hint("No daily or monthly budget is set.");
  const rows = budgets
    .toSorted((a, b) => b.used / b.limit - a.used / a.limit)
    .map(({ key, period, used, limit }, index) => {
      const isSpent = used >= limit;
      const meter = h(isSpent ? "meter.spent" : "meter", { max: limit, value: used });
      meter.ariaHidden = "true";
      const left = isSpent ? h("span.failure", {}, "spent") : whole(limit - used);
      const share = h("span.unbroken", {}, meter, `${rounded(used)} of ${rounded(limit)}`);
      return [index, [key, period, share, left]];
    });
  const table = new Table("Budgets", ["Key", "Period", "Used", "Tokens left"]);
  return h("div.scrolling", { tabIndex: 0 }, table.update(rows));
}

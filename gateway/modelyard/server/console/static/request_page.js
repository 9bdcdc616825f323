// One captured request: where its time went, its prompt, why its cache missed, and its reply.

import { send } from "./api.js";
import { button, h, patch, setText } from "./dom.js";
import { parse, stringify } from "./exact_json.js";
import { count, dotted, duration } from "./format.js";
import { LivePage } from "./live_page.js";
import { promptView } from "./prompt_view.js";
import { cacheBreak } from "./request_cache.js";
import { replyCards } from "./request_reply.js";
import { abortButton, outcomeBadge } from "./requests_page.js";
import { Table } from "./table.js";
import { card, hint, textBox } from "./widgets.js";

export class RequestPage {
  #replay;
  #id;
  /** The client's body, with its numbers and the order of its keys as they were sent. */
  #body = null;
  #parts = h("div.stack");
  #bodyText = textBox("Request body");
  #page = new LivePage("request", {
    header: [h("a.hint", { href: "#requests" }, "← All requests")],
    // The body may be megabytes long, and is laid out only if it is unfolded.
    content: [this.#parts, h("details.card", {}, h("summary", {}, "Request body"), this.#bodyText)],
    load: async () => {
      const text = await (await send(`admin/requests/${encodeURIComponent(this.#id)}`)).text();
      return { record: JSON.parse(text), text };
    },
    draw: ({ record, text }) => this.#draw(record, text),
    isFinal: ({ record }) => record.outcome !== "running",
  });

  /** `replay` is given a request's path and body, to open in the playground. */
  constructor(replay) {
    this.#replay = replay;
  }

  show(id) {
    this.#id = id;
    this.#body = null;
    this.#parts.replaceChildren();
    this.#page.open();
  }

  #draw(record, text) {
    const isJson = typeof record.request !== "string";
    this.#body ??= isJson ? stringify(parse(text).get("request")) : record.request;
    setText(this.#bodyText, this.#body);
    const parts = [
      this.#heading(record, isJson),
      overview(record),
      card("Prompt", promptView(record), omissions(record)),
      cacheBreak(record),
      ...replyCards(record),
      attemptsCard(record),
    ];
    patch(this.#parts, parts.filter(Boolean));
  }

  #heading(record, canReplay) {
    const replay = () => this.#replay(record.route, this.#body);
    const actions = h(
      "div.row",
      {},
      record.outcome === "running" && abortButton(record, this.#page),
      canReplay && button("button", "Open in playground", replay),
    );
    return h("header", {}, h("h2", {}, record.model || "Request"), outcomeBadge(record), actions);
  }
}

function overview(record) {
  const { error, replica, session, trace_id } = record;
  const facts = dotted(
    new Date(record.started).toLocaleString(),
    record.route,
    `key ${record.key}`,
    replica !== null && `replica ${replica}`,
    session && `session ${session}`,
    `${count(record.completion_tokens, "token")} out`,
    `id ${record.id}`,
    trace_id && `trace ${trace_id}`,
  );
  const failure = error && h("p.problem", {}, error.message, h("small", {}, error.detail));
  return h("div.card", {}, hint(facts), failure, timeline(record));
}

function timeline({ seconds, timings }) {
  const { queue_seconds: queue, prefill_seconds: prefill, decode_seconds: decode } = timings;
  const stages = { queue, prefill, decode, other: Math.max(seconds - queue - prefill - decode, 0) };
  const [bar, legend] = [h("div.bar", { ariaHidden: "true" }), h("p.swatches.hint")];
  for (const [stage, spent] of Object.entries(stages)) {
    const part = h(`span.${stage}`);
    part.style.width = `${(100 * spent) / seconds}%`;
    bar.append(part);
    legend.append(h(`span.swatch.${stage}`, {}, `${stage} ${duration(spent)}`));
  }
  legend.append(h("strong", {}, `${duration(seconds)} in all`));
  return h("div", { role: "group", ariaLabel: "Time" }, bar, legend);
}

function omissions(record) {
  const kinds = Object.entries(record.omissions).map(([kind, number]) => `${kind} (${number})`);
  return kinds.length > 0 && hint(`Left out of the prompt: ${kinds.join(", ")}.`);
}

/** The card is left out for a single attempt that went well. */
function attemptsCard({ attempts }) {
  if (attempts.length < 2 && !attempts[0]?.reason) return null;
  const rows = attempts.map(({ model, replica, began, seconds, outcome, reason }, index) => [
    index,
    [model, replica?.toString(), duration(began), duration(seconds), dotted(outcome, reason)],
  ]);
  const table = new Table("Attempts", ["Model", "Replica", "Began at", "Took", "Outcome"]);
  return card("Attempts", table.update(rows));
}

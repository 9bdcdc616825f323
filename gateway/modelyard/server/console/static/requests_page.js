// The list of running and recent requests.

import { json, send } from "./api.js";
import { showDialog } from "./dialog.js";
import { announce, button, h, setText } from "./dom.js";
import { dotted, duration, percent, tally, whole } from "./format.js";
import { LivePage } from "./live_page.js";
import { Table } from "./table.js";
import { badge, field, hint } from "./widgets.js";

const MOST_ROWS = 200;
const FILTERS = { key: "Key", model: "Model", outcome: "Outcome" };
const HEADS = ["Request", "Outcome", "Key", "Model", "In", "Cached", "Out", "Time", ""];

export class RequestsPage {
  #requests = [];
  #isCapturing = false;
  #filters = Object.keys(FILTERS).map((name) =>
    h("select", { name, onchange: () => this.#drawRows() }),
  );
  #captureOff = h(
    "p.notice",
    {},
    "Only running requests are listed. To keep the last 100 with their prompts and replies, set ",
    h("code", {}, "server.capture: 100"),
    " in the config, and reload it. Every admin can then read them.",
  );
  #table = new Table("Requests", HEADS);
  #tally = hint();
  #page = new LivePage("requests", {
    header: [h("h2", {}, "Requests")],
    content: [
      this.#captureOff,
      h("div.filters", {}, ...this.#filters.map((select) => field(FILTERS[select.name], select))),
      h("div.card", {}, this.#table.element, this.#tally),
    ],
    load: listRequests,
    draw: (listing) => this.#draw(listing),
  });

  show() {
    this.#page.open();
  }

  #draw({ requests, capture }) {
    this.#requests = requests;
    this.#captureOff.hidden = this.#isCapturing = capture > 0;
    for (const select of this.#filters) {
      const values = requests.map((request) => request[select.name]);
      offer(select, values);
    }
    this.#drawRows();
  }

  #drawRows() {
    const matching = this.#requests.filter((request) =>
      this.#filters.every(({ name, value }) => !value || request[name] === value),
    );
    const shown = matching.slice(0, MOST_ROWS);
    this.#table.update(shown.map((request) => [request.id, this.#cells(request)]));
    const more = matching.length > shown.length ? " Filter to see the others." : "";
    setText(this.#tally, tally(shown.length, this.#requests.length, "request") + more);
  }

  #cells(request) {
    const { id, started, prompt_tokens, cached_tokens } = request;
    const name = started ? new Date(started).toLocaleTimeString() : "Now";
    return [
      this.#isCapturing ? h("a.unbroken", { href: `#requests/${id}`, title: id }, name) : name,
      outcomeBadge(request),
      request.key,
      request.model,
      whole(prompt_tokens),
      started && prompt_tokens && percent(cached_tokens / prompt_tokens),
      whole(request.completion_tokens),
      h("span.unbroken", {}, duration(request.seconds)),
      request.outcome === "running" && abortButton(request, this.#page),
    ];
  }
}

export function outcomeBadge({ outcome }) {
  const tones = { ok: "good", running: "busy", cancelled: "" };
  return badge(outcome, tones[outcome] ?? "bad");
}

/** It asks first, since a busy list may have moved another request under the pointer. */
export function abortButton({ id, key, model }, page) {
  const submit = async () => {
    await send(`admin/requests/${id}`, { method: "DELETE" }).finally(() => page.refresh());
    announce("The request was aborted.");
  };
  return button("button.danger", "Abort", () => {
    const which = hint(dotted(`Key ${key}`, model, id));
    showDialog("Abort this request?", [which], { action: "Abort", tone: "danger", submit });
  });
}

/**
 * The running requests, with the oldest first, and then the others, with the newest first. They
 * are asked for in that order, so that one which ends meanwhile isn't lost.
 */
async function listRequests() {
  const running = await json("admin/requests");
  const { requests, capture } = await json("admin/requests?finished=true");
  const finished = new Set(requests.map(({ id }) => id));
  const unfinished = running.requests.filter(({ id }) => !finished.has(id));
  return { requests: [...unfinished, ...requests], capture };
}

/** The chosen value stays on offer. The list may be open, so it is replaced only if it differs. */
function offer(select, values) {
  const chosen = select.value;
  const offered = [...new Set(["", chosen, ...values])].sort();
  const current = Array.from(select.options, ({ value }) => value);
  if (JSON.stringify(offered) === JSON.stringify(current)) return;
  select.replaceChildren(...offered.map((value) => h("option", { value }, value || "All")));
  select.value = chosen;
}

// Models, replicas, queues and caches.

import { json } from "./api.js";
import { announce, button, h, patch, setText } from "./dom.js";
import { count, describeModel, dotted, duration, percent, size } from "./format.js";
import { LivePage } from "./live_page.js";
import { Table } from "./table.js";
import { badge, figures, hint, problem } from "./widgets.js";

const DRAINING = "The gateway is draining. It is finishing its requests, and will then stop.";
const TONES = {
  ready: "good",
  down: "bad",
  loading: "busy",
  downloading: "busy",
  unloading: "busy",
  leaving: "busy",
  draining: "busy",
};

export class StatusPage {
  #panels = new Map();
  #summary = hint();
  #draining = h("p.notice", { role: "status" });
  #models = h("div.stack");
  #page = new LivePage("status", {
    header: [h("h2", {}, "Status")],
    content: [this.#draining, this.#summary, this.#models],
    load: () => json("admin/models"),
    draw: (status) => this.#draw(status),
  });

  show() {
    this.#page.open();
  }

  /** Panels are updated in place, so that a poll never takes the keyboard's focus away. */
  #draw({ models, memory_budget, draining }) {
    for (const [id, panel] of this.#panels) {
      if (models.some((model) => model.id === id)) continue;
      panel.element.remove();
      this.#panels.delete(id);
    }
    for (const model of models) {
      if (!this.#panels.has(model.id)) {
        this.#panels.set(model.id, new ModelPanel(model.id, () => this.#page.refresh()));
        this.#models.append(this.#panels.get(model.id).element);
      }
      this.#panels.get(model.id).update(model, draining);
    }
    setText(this.#draining, draining ? DRAINING : "");
    setText(this.#summary, summarize(models, memory_budget, draining));
  }
}

class ModelPanel {
  #id;
  #refresh;
  /** The state that the last press asked for. Once the model is in it, a failure is old news. */
  #goal;
  #state = h("span");
  #facts = hint();
  #problem = problem();
  #details = h("div.stack");
  #replicas = new Table("Replicas", ["Replica", "State", "Busy slots", "Cache hits", "Cache size"]);
  // They are two buttons, so that a second click on Unload can't land on Load.
  #load = button("button", "Load", () => this.#act(this.#load, "load", "ready"));
  #unload = button("button", "Unload", () => this.#act(this.#unload, "unload", "unloaded"));
  #actions = h("div.row", {}, this.#load, this.#unload);

  constructor(id, refresh) {
    this.#id = id;
    this.#refresh = refresh;
    const header = h("header", {}, h("h3", {}, id), this.#state, this.#actions);
    const parts = [header, this.#facts, this.#problem, this.#details, this.#replicas.element];
    this.element = h("section.card.model", { ariaLabel: id }, ...parts);
  }

  update(model, draining) {
    const { state, load } = model;
    if (state === this.#goal) this.#problem.textContent = "";
    this.#actions.hidden = !model.local;
    this.#enable(state === "unloaded", !["unloaded", "unloading"].includes(state));
    const shown = load?.download ? "downloading" : state;
    patch(this.#state, [stateBadge(shown, draining)]);
    const place = model.local ? "run by the gateway" : "remote";
    setText(this.#facts, dotted(model.adapter, place, describeModel(model)));
    const memory = model.memory ? size(model.memory) : null;
    const numbers = figures({ Running: running(model), Queued: model.queued, Memory: memory });
    patch(this.#details, load ? [numbers, progress(load)] : [numbers]);
    this.#replicas.update(model.replicas.map((each) => [each.index, replicaCells(each, draining)]));
  }

  /** `aria-disabled`, because a disabled button would lose the focus. */
  #enable(load, unload) {
    this.#load.ariaDisabled = load ? null : "true";
    this.#unload.ariaDisabled = unload ? null : "true";
  }

  async #act(pressed, verb, goal) {
    if (pressed.ariaDisabled) return;
    this.#enable(false, false);
    this.#goal = goal;
    this.#problem.textContent = "";
    patch(this.#state, [stateBadge(`${verb}ing`)]);
    try {
      const path = `admin/models/${encodeURIComponent(this.#id)}/${verb}`;
      const { state } = await json(path, { method: "POST" });
      announce(`${this.#id} is ${state}.`);
    } catch (error) {
      this.#problem.textContent = error.message;
    }
    this.#refresh();
  }
}

function stateBadge(state, draining) {
  const shown = draining && state === "ready" ? "draining" : state;
  return badge(shown, TONES[shown]);
}

/** `in_flight` includes the queued, and a request for several choices may queue several times. */
const running = ({ in_flight, queued }) => Math.max(in_flight - queued, 0);

function summarize(models, budget, draining) {
  const total = (of) => models.reduce((sum, model) => sum + of(model), 0);
  return dotted(
    !draining && `${total(({ state }) => state === "ready")} of ${models.length} ready`,
    `${count(total(running), "request")} running`,
    `${total(({ queued }) => queued)} queued`,
    budget && `${size(total(({ memory }) => memory))} of ${size(budget)} in use`,
  );
}

/** No engine says how far its load has come, so the last load's time stands for the whole. */
function progress({ seconds, last_seconds, download }) {
  const bar = (done, all) => h("progress", done < all ? { value: done, max: all } : {});
  if (download) {
    const all = download.size ? ` of ${size(download.size)}` : "";
    const text = `Downloaded ${size(download.bytes)}${all} in ${duration(seconds)}.`;
    return h("label.hint", {}, text, bar(download.bytes, download.size));
  }
  const last = last_seconds === null ? "" : ` The last load took ${duration(last_seconds)}.`;
  const text = `Loading for ${duration(seconds)}.${last}`;
  return h("label.hint", {}, text, bar(seconds, last_seconds));
}

function replicaCells(replica, draining) {
  const { name, state, slots, busy, failure, prompt_tokens, cached_tokens, statistics } = replica;
  const meter = h("meter", { max: slots, value: busy, ariaHidden: "true" });
  const share = (tokens) => percent(Math.min(tokens / prompt_tokens, 1));
  const fromDisk = statistics.disk_cache_read_tokens;
  const hits = prompt_tokens
    ? [share(cached_tokens), fromDisk !== undefined && `${share(fromDisk)} from disk`]
    : [];
  const sizes = [fill(statistics, "prefix_cache", ""), fill(statistics, "disk_cache", " on disk")];
  return [
    h("div", {}, h("code", {}, name), failure && h("p.failure.prose", {}, failure)),
    stateBadge(state, draining),
    slots && h("span.unbroken", {}, meter, `${busy} of ${slots}`),
    lines(hits),
    lines(sizes),
  ];
}

/** How full a cache is, if the engine says. */
function fill(statistics, cache, place) {
  const [taken, capacity] = [statistics[`${cache}_bytes`], statistics[`${cache}_capacity_bytes`]];
  if (capacity === undefined) return null;
  return `${taken === undefined ? "up to" : `${size(taken)} of`} ${size(capacity)}${place}`;
}

function lines(texts) {
  const shown = texts.filter(Boolean).map((text) => h("p.unbroken", {}, text));
  return shown.length && h("div", {}, ...shown);
}

// The fields of a key, as a form.

import { h } from "./dom.js";
import { checkbox, checkField, field } from "./widgets.js";

export const LIMITS = {
  tokens_per_day: "Tokens per day",
  tokens_per_month: "Tokens per month",
  tokens_per_minute: "Tokens per minute",
  requests_per_minute: "Requests per minute",
  concurrent: "Requests at once",
};

export class KeyForm {
  #boxes;
  #allModels;
  #models;
  #limits;
  #expires;
  #initial;

  /** `key` is as `GET /admin/keys` gives it, or empty. `models` are the names to choose from. */
  constructor(key, models) {
    const { admin = false, metrics = false, priority, expires } = key;
    const low = priority === "low";
    const box = (checked) => checkbox({ checked });
    this.#boxes = { admin: box(admin), metrics: box(metrics), low: box(low) };
    this.#allModels = box(!key.models);
    const names = [...new Set([...models, ...(key.models ?? [])])];
    this.#models = names.map((name) => [name, box(key.models?.includes(name))]);
    this.#limits = Object.keys(LIMITS).map((name) => {
      const value = key.limits?.[name] ?? "";
      return [name, h("input", { type: "number", min: 1, placeholder: "no limit", value })];
    });
    const value = expires ? new Date(expires).toISOString().slice(0, 16) : "";
    this.#expires = h("input", { type: "datetime-local", max: "9999-12-31T23:59", value });
    this.#initial = this.#read();
  }

  elements() {
    const some = h("div.choices", { role: "group", ariaLabel: "Models" });
    some.append(...this.#models.map(([name, box]) => checkField(name, box)));
    this.#allModels.onchange = () => (some.hidden = this.#allModels.checked);
    this.#allModels.onchange();
    const limits = this.#limits.map(([name, input]) => field(LIMITS[name], input));
    return [
      h("div.limits", {}, ...limits, field("Expires (UTC)", this.#expires)),
      checkField("May use every model", this.#allModels),
      some,
      checkField("Admin: may manage keys and read captured requests", this.#boxes.admin),
      checkField("May read /metrics", this.#boxes.metrics),
      checkField("Low priority: waits behind other keys", this.#boxes.low),
    ];
  }

  /** Only what was edited, so that another admin's change to the rest is not undone. */
  changes() {
    const now = this.#read();
    const fields = changed(now.fields, this.#initial.fields);
    const limits = changed(now.limits, this.#initial.limits);
    return Object.keys(limits).length ? { ...fields, limits } : fields;
  }

  #read() {
    const chosen = this.#models.filter(([, box]) => box.checked).map(([name]) => name);
    const fields = {
      admin: this.#boxes.admin.checked,
      metrics: this.#boxes.metrics.checked,
      priority: this.#boxes.low.checked ? "low" : "normal",
      models: this.#allModels.checked ? null : chosen,
      expires: this.#expires.value || null,
    };
    const limits = this.#limits.map(([name, { value }]) => [name, value ? Number(value) : null]);
    return { fields, limits: Object.fromEntries(limits) };
  }
}

function changed(now, before) {
  const differs = ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]);
  return Object.fromEntries(Object.entries(now).filter(differs));
}

// The list of keys, and the dialogs that make, edit, rotate and revoke them.

import { json } from "./api.js";
import { showDialog } from "./dialog.js";
import { announce, button, h, setText } from "./dom.js";
import { count, dotted, rounded, tally } from "./format.js";
import { KeyForm, LIMITS } from "./key_form.js";
import { LivePage } from "./live_page.js";
import { Table } from "./table.js";
import { badge, copyButton, field, hint } from "./widgets.js";

const NAMED_MODELS = 3;
const OVERLAPS = { "For an hour": "1h", "For a day": "24h", "Not at all: it has leaked": "0" };

export class KeysPage {
  #keys = [];
  #models = [];
  #search = h("input", { type: "search", oninput: () => this.#drawRows() });
  #readOnly = h("p.notice");
  #new = button("button.primary", "New key", () => this.#make());
  #table = new Table("Keys", ["Name", "May use", "Limits", "Last used", ""]);
  #tally = hint();
  #page = new LivePage("keys", {
    header: [h("h2", {}, "Keys")],
    content: [
      this.#readOnly,
      h("div.filters", {}, field("Find by name", this.#search), this.#new),
      h("div.card", {}, this.#table.element, this.#tally),
    ],
    seconds: 10,
    load: () => Promise.all([json("admin/keys"), json("admin/models")]),
    draw: ([keys, { models }]) => {
      this.#keys = keys.data.toSorted(byName);
      this.#models = models.map(({ id }) => id);
      setText(this.#readOnly, keys.read_only ?? "");
      this.#new.hidden = Boolean(keys.read_only);
      this.#drawRows();
    },
  });

  show() {
    this.#page.open();
  }

  #drawRows() {
    const sought = this.#search.value.trim().toLowerCase();
    const shown = this.#keys.filter(({ name }) => name.toLowerCase().includes(sought));
    const row = (key) => [`${key.source}/${key.name}`, [...describe(key), this.#actions(key)]];
    this.#table.update(shown.map(row));
    setText(this.#tally, tally(shown.length, this.#keys.length, "key"));
  }

  #actions({ name, source }) {
    if (source === "file") return h("p.hint.row", {}, "In the config file");
    return h(
      "div.row",
      {},
      button("button", "Edit", () => this.#edit(name)),
      button("button", "Rotate", () => this.#rotate(name)),
      button("button.danger", "Revoke", () => this.#revoke(name)),
    );
  }

  #make() {
    const name = h("input", { required: true, autocomplete: "off", spellcheck: false });
    const form = new KeyForm({}, this.#models);
    const submit = () =>
      this.#change("POST", "admin/keys", { name: name.value.trim(), ...form.changes() });
    const content = [field("Name", name), ...form.elements()];
    showDialog("New key", content, { action: "Make key", submit, done: showSecret });
  }

  #edit(name) {
    const key = this.#keys.find((each) => each.name === name && each.source === "database");
    const form = new KeyForm(key, this.#models);
    const submit = () => this.#change("PATCH", pathOf(name), form.changes());
    showDialog(`Edit ${name}`, form.elements(), { action: "Save", submit });
  }

  #rotate(name) {
    const options = Object.entries(OVERLAPS).map(([text, value]) => h("option", { value }, text));
    const overlap = h("select", {}, ...options);
    const submit = () => this.#change("POST", `${pathOf(name)}/rotate`, { overlap: overlap.value });
    const content = [
      hint("The key gets a new secret, and keeps its settings and its usage."),
      field("The old secret goes on working", overlap),
    ];
    showDialog(`Rotate ${name}`, content, { action: "Rotate", submit, done: showSecret });
  }

  #revoke(name) {
    const warning = "It stops working at once, and its stored responses are deleted for good.";
    const submit = async () => {
      await this.#change("DELETE", pathOf(name));
      announce(`${name} is revoked.`);
    };
    showDialog(`Revoke ${name}?`, [hint(warning)], { action: "Revoke", tone: "danger", submit });
  }

  /** The list is read again even after a failure, since a change that timed out may have held. */
  async #change(method, path, fields) {
    try {
      return await json(path, { method, body: JSON.stringify(fields) });
    } finally {
      this.#page.refresh();
    }
  }
}

const byName = (a, b) => a.name.localeCompare(b.name, [], { numeric: true });

const pathOf = (name) => `admin/keys/${encodeURIComponent(name)}`;

const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

function describe(key) {
  const { expires, previous_expires, models } = key;
  const hasExpired = expires && new Date(expires) <= Date.now();
  const notes = dotted(
    expires && !hasExpired && `Expires ${moment(expires)}`,
    previous_expires && `The old secret works until ${moment(previous_expires)}`,
  );
  const name = h(
    "div",
    {},
    h("p.named", {}, h("strong", {}, key.name), hasExpired && badge("expired", "bad")),
    notes && hint(notes),
    key.problem && h("p.failure", {}, key.problem),
  );
  const limits = Object.entries(LIMITS)
    .filter(([limit]) => key.limits?.[limit])
    .map(([limit, label]) => `${rounded(key.limits[limit])} ${label.toLowerCase()}`);
  return [
    name,
    dotted(describeModels(models), roleOf(key)),
    dotted(...limits, key.priority === "low" && "low priority"),
    key.last_used ? moment(key.last_used) : "never",
  ];
}

function describeModels(models) {
  if (!models) return "every model";
  if (models.length <= NAMED_MODELS) return models.join(", ") || "no model";
  return count(models.length, "model");
}

const roleOf = ({ admin, metrics }) => (admin ? "admin" : metrics && "metrics");

function showSecret({ name, key }) {
  const secret = h("input.code", { readOnly: true, value: key, onfocus: () => secret.select() });
  const outcome = hint();
  const copy = copyButton("button.primary", key, outcome, () => secret.focus());
  showDialog(`The secret of ${name}`, [
    hint("Copy it now. It is never shown again."),
    h("div.filters", {}, field("Secret", secret), copy),
    outcome,
  ]);
}

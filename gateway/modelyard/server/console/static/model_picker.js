// The choice of a model. The list is kept current, and the choice never changes by itself.

import { json } from "./api.js";
import { byId, setText } from "./dom.js";
import { describeModel } from "./format.js";

const POLL_MILLISECONDS = 3000;
const PATIENCE_MILLISECONDS = 10_000;
const CHATS = [null, "text", "vision"];

export class ModelPicker {
  /** Null until the first list has come. */
  #models = null;
  #offered = "";
  #timer;
  #asked = 0;
  #onKind;

  /** `onKind` is called whenever `use` may have changed. */
  constructor(onKind) {
    this.#onKind = onKind;
    byId("model").onchange = () => this.choose(this.chosen);
    byId("use").onchange = onKind;
    document.addEventListener("visibilitychange", () => this.refresh());
  }

  get chosen() {
    return byId("model").value;
  }

  /** "chat", or another kind. The user says which, for a model that has not been loaded. */
  get use() {
    const kind = this.find(this.chosen)?.kind;
    if (!kind) return byId("use").value;
    return CHATS.includes(kind) ? "chat" : kind;
  }

  /** The model's entry in `/v1/models`. */
  find(name) {
    return this.#models?.find(({ id }) => id === name);
  }

  choose(name, use = "chat") {
    byId("use").value = use;
    this.#draw(name);
  }

  /** List the models, now and then again for as long as the playground is in sight. */
  async refresh() {
    clearTimeout(this.#timer);
    if (byId("playground-page").hidden || document.hidden) return;
    const asked = ++this.#asked;
    const signal = AbortSignal.timeout(PATIENCE_MILLISECONDS);
    const { data, error } = await json("v1/models", { signal }).catch((error) => ({ error }));
    if (asked !== this.#asked) return; // a later call has taken over
    if (error?.status === 401) return warn(error.message); // only another key can help
    this.#timer = setTimeout(() => this.refresh(), POLL_MILLISECONDS);
    if (error) return warn(`${error.message} The console will keep trying.`);
    this.#models = data;
    this.#draw(this.chosen || (data.find(({ kind }) => CHATS.includes(kind)) ?? data[0])?.id);
  }

  #draw(name) {
    const model = this.find(name);
    const options = (this.#models ?? []).map(({ id }) => new Option(id, id));
    if (name && !model) options.unshift(new Option(`${name} (not offered)`, name));
    // To replace the options would close the list under the user's hand.
    const offered = JSON.stringify(options.map(({ text }) => text));
    if (offered !== this.#offered) byId("model").replaceChildren(...options);
    this.#offered = offered;
    byId("model").value = name;

    setText(byId("model-facts"), model ? describeModel(model) || "Not loaded yet" : "");
    byId("use-field").hidden = !model || model.kind !== null;
    warn(model || !this.#models ? "" : describeAbsence(name));
    this.#onKind();
  }
}

const warn = (text) => setText(byId("model-problem"), text);

function describeAbsence(name) {
  if (!name) return "There is no model that you may use.";
  return `The model “${name}” has been removed, or this key may not use it. Choose another.`;
}

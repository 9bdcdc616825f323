// A form that makes one call, and shows its result.

import { post } from "./api.js";
import { curlView } from "./curl.js";
import { announce, button, h } from "./dom.js";
import { explain } from "./failure.js";
import { count, dotted, duration } from "./format.js";
import { promptTab } from "./prompt_tab.js";
import { tabs } from "./tabs.js";
import { hint, problem } from "./widgets.js";

export class CallForm {
  #call;
  #picker;
  #running = null;
  #submit;
  #stop = button("button", "Stop", () => this.stop());
  #waiting = h("p.waiting", {}, "Waiting for the result");
  #problem = problem();
  #result = h("div");
  #form;

  /** `call` is one of those in `calls.js`. */
  constructor(call, picker) {
    this.#call = call;
    this.#picker = picker;
    this.#submit = h("button.primary", {}, call.verb);
    const actions = h("div.row", {}, this.#waiting, call.exit?.(), this.#stop, this.#submit);
    const onsubmit = (event) => {
      event.preventDefault();
      this.send();
    };
    this.#form = h("form", { onsubmit }, ...call.fields(), actions);
    const heading = h("div", {}, h("h2", {}, call.title), hint(call.about));
    this.element = h("div.call-form", {}, heading, this.#form, this.#problem, this.#result);
    this.#setRunning(null);
  }

  stop() {
    this.#running?.abort();
  }

  attach([file]) {
    const field = this.#form.querySelector("[type=file]");
    if (!field || !file) return;
    const chosen = new DataTransfer();
    chosen.items.add(file);
    field.files = chosen.files;
  }

  /** The last result stays until a new one comes. */
  async send() {
    if (this.#running) return;
    const controller = new AbortController();
    this.#setRunning(controller);
    this.#problem.replaceChildren();
    try {
      this.#result.replaceChildren(await this.#perform(controller.signal));
      this.#result.scrollIntoView({ block: "nearest" });
      announce("The result has come.");
    } catch (error) {
      if (!controller.signal.aborted) this.#problem.append(...explain(error));
    }
    this.#setRunning(null);
    this.#picker.refresh();
  }

  async #perform(signal) {
    const { path, body } = this.#call.request(this.#picker.chosen, new FormData(this.#form));
    const began = performance.now();
    const response = await post(path, body, signal);
    const result = await response.json();
    const id = response.headers.get("X-Request-Id");
    const tokens = result.usage?.total_tokens;
    const took = duration((performance.now() - began) / 1000);
    const { list, panels } = tabs("Views of the result", {
      Result: this.#call.show(result, body),
      ...(this.#call.hasPrompt && { Prompt: () => promptTab(id) }),
      curl: () => curlView(path, body),
    });
    return h(
      "article.reply",
      { ariaLabel: "Result" },
      h("header", {}, h("h3", {}, result.model ?? this.#picker.chosen), list),
      h("div.body", {}, ...panels),
      h("footer", {}, dotted(took, tokens && count(tokens, "token"))),
    );
  }

  #setRunning(controller) {
    const hadFocus = [this.#stop, this.#submit].includes(document.activeElement);
    this.#running = controller;
    this.#stop.hidden = this.#waiting.hidden = !controller;
    this.#submit.hidden = Boolean(controller);
    if (hadFocus) (controller ? this.#stop : this.#submit).focus({ preventScroll: true });
  }
}

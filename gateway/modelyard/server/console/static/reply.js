// One request's reply, from the wait for its first token to its timings.

import { Answer } from "./answer.js";
import { CHAT, post, readChunks } from "./api.js";
import { curlView } from "./curl.js";
import { announce, button, h, setText } from "./dom.js";
import { explain } from "./failure.js";
import { count, dotted, duration, whole } from "./format.js";
import { promptTab } from "./prompt_tab.js";
import { hasSchema, isKnowable } from "./reluctance.js";
import { tabs } from "./tabs.js";
import { PROBABILITY, RELUCTANCE, TokenView } from "./tokens.js";
import { hint, problem } from "./widgets.js";

const SLOW_SECONDS = 3;
const NO_TOKENS = "No probabilities so far. They cover a reply's text, not its reasoning or calls.";
const UNKNOWABLE =
  "Reluctance is unknown for this reply: when tokens are sampled, a likelier one may have been " +
  "forbidden or merely not drawn. Set the temperature to 0, and run it again.";
const ABOUT_CURL =
  "The same request, without streaming or probabilities. Its text repeats only at a temperature " +
  "of 0 or with a seed, and not always then: a prompt that is cached or batched rounds " +
  "differently, which can tip a close choice.";
const ENDINGS = {
  length: "Cut off at the token limit.",
  truncated: "Cut off: the context is full.",
  content_filter: "Cut off by the upstream's content filter.",
  stopped: "Stopped.",
};

export class Reply {
  /** A `finish_reason`, or "truncated", "stopped" or "failed". Null while the reply runs. */
  ending = null;
  /** The model that answered, once it has begun to. */
  model = null;
  #request;
  #id = null;
  #views = [];
  #model = h("h3");
  #waiting = h("p.waiting");
  #problem = problem();
  #note = h("span.ending");
  #remark = h("p.hint.remark");
  #timings = h("span");
  #again;

  constructor(request, runAgain) {
    this.#request = request;
    this.answer = new Answer(hasSchema(request));
    this.#model.textContent = request.model;
    this.#again = button("button.plain", "Run again", runAgain);
    const { list, panels } = tabs("Views of the reply", {
      Reply: this.answer.element,
      ...this.#tokenViews(),
      Prompt: () => promptTab(this.#id, request),
      curl: () => curlView(CHAT, readable(request), ABOUT_CURL),
    });
    this.element = h(
      "article.reply",
      { ariaLabel: "Reply", ariaBusy: "true" },
      h("header", {}, this.#model, list),
      h("div.body", {}, this.#waiting, ...panels, this.#remark, this.#problem),
      h("footer", {}, this.#note, this.#timings, this.#again),
    );
  }

  /** How far it got: 0 for no output, 1 for some and then a failure, and 2 otherwise. */
  get completeness() {
    if (this.answer.isEmpty) return 0;
    return this.ending === "failed" ? 1 : 2;
  }

  /** `onOutput` is called as the model writes. */
  async run(signal, onOutput) {
    const clock = this.#countSeconds();
    try {
      const response = await post(CHAT, this.#request, signal);
      this.#id = response.headers.get("X-Request-Id");
      for await (const chunk of readChunks(response)) {
        this.#take(chunk);
        if (!this.answer.isEmpty) onOutput();
      }
    } catch (error) {
      this.ending = signal.aborted ? "stopped" : "failed";
      if (!signal.aborted) this.#explain(error);
    }
    clearInterval(clock);
    for (const view of this.#views) view.flush();
    this.#waiting.remove();
    this.element.ariaBusy = "false";
    this.#note.textContent = ENDINGS[this.ending] ?? "";
    const calls = this.answer.callNames.map((name) => `Calls ${name}.`);
    announce([this.answer.text, ...calls, this.#note.textContent].join(" "));
  }

  /** Stay in place of a `later` run that came to less, and say what became of that. */
  standInFor(later) {
    this.#problem.replaceChildren(...later.#problem.childNodes);
    this.remark("The new run gave no answer, so this is the earlier one.");
  }

  remark(text) {
    this.#remark.textContent = text;
  }

  /** The conversation has moved on. */
  retire() {
    this.#again.remove();
    this.answer.stopAsking();
  }

  #take({ model, choices, truncated, usage }) {
    this.#waiting.remove();
    const asked = this.#request.model; // an alias or a fallback answers under another name
    this.model = model;
    setText(this.#model, !asked || model === asked ? model : `${asked} → ${model}`);
    for (const { delta, logprobs, finish_reason } of choices) {
      this.answer.add(delta);
      for (const token of logprobs?.content ?? []) this.#views.forEach((view) => view.add(token));
      this.ending = truncated ? "truncated" : finish_reason;
    }
    if (usage) this.#timings.textContent = describeUsage(usage);
  }

  #tokenViews() {
    const request = this.#request;
    if (!request.logprobs) return {};
    const view = (measure) => {
      this.#views.push(new TokenView(measure));
      return h("div", {}, this.#views.at(-1).element, h("p.hint.no-tokens", {}, NO_TOKENS));
    };
    const views = { Probability: view(PROBABILITY) };
    if (hasSchema(request)) {
      views.Reluctance = isKnowable(request) ? view(RELUCTANCE) : hint(UNKNOWABLE);
    }
    return views;
  }

  #countSeconds() {
    const began = performance.now();
    this.#waiting.textContent = "Waiting for the first token";
    announce(this.#waiting.textContent);
    return setInterval(() => {
      const seconds = Math.round((performance.now() - began) / 1000);
      if (seconds < SLOW_SECONDS) return;
      const why = "The model may be loading, queueing, or reading a long prompt.";
      this.#waiting.textContent = `Waiting for the first token, ${seconds} s. ${why}`;
    }, 1000);
  }

  #explain(error) {
    const aboutTokens = this.#request.logprobs && /logprobs|_penalty/.test(error.message);
    const advice = aboutTokens && "Turn off “Token probabilities”, and run it again.";
    this.#problem.append(...explain(error, advice));
  }
}

/** Without what only the console reads, which makes a hundred kilobytes of a short reply. */
function readable(request) {
  const { stream, stream_options, include_timings, logprobs, top_logprobs, ...rest } = request;
  return rest;
}

function describeUsage({ prompt_tokens, prompt_tokens_details, completion_tokens, timings }) {
  const cached = prompt_tokens_details.cached_tokens;
  const speed = timings.decode_tokens_per_second;
  return dotted(
    timings.queue_seconds >= 0.01 && `queued ${duration(timings.queue_seconds)}`,
    `first token ${duration(timings.first_token_seconds)}`,
    speed && `${speed.toFixed(1)} tokens/s`,
    `${count(prompt_tokens, "token")} in${cached ? ` (${whole(cached)} cached)` : ""}`,
    `${whole(completion_tokens)} out`,
  );
}

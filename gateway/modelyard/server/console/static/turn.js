// One turn of a chat: the messages that the user added, and the reply to them.

import { h } from "./dom.js";

const LEFT_OUT = "This message got no answer, so it is left out of later requests.";
const CALLS_LEFT_OUT = "A call that has no result is left out of later requests.";

export class Turn {
  reply = null;
  #replies = h("div.replies");
  #note = h("p.hint.left-out");

  constructor(messages) {
    this.messages = messages;
    this.element = h("div.turn", {}, ...messages.map(bubble), this.#replies, this.#note);
  }

  /** If a refused message stayed in the history, it might spoil every later request. */
  get isLeftOut() {
    return this.reply.ending === "failed" && !this.reply.answer.text;
  }

  /** Run a reply. An earlier one stays until this has output, and returns if it got further. */
  async run(reply, signal) {
    const earlier = this.reply;
    earlier?.element.classList.add("superseded");
    this.reply = reply;
    this.#replies.append(reply.element);
    await reply.run(signal, () => earlier?.element.remove());
    earlier?.element.classList.remove("superseded");
    if (earlier && earlier.completeness > reply.completeness) {
      earlier.standInFor(reply);
      this.reply = earlier;
    }
    for (const other of [reply, earlier]) if (other !== this.reply) other?.element.remove();
    if (!this.reply.element.parentNode) this.#replies.append(this.reply.element);
  }

  /** The conversation has gone on, and `next` is the turn that follows this in the history. */
  retire(next) {
    this.reply.retire();
    const dropsCalls = this.reply.answer.callNames.length > 0 && !next.#hasResults;
    this.element.classList.toggle("unsent", this.isLeftOut);
    this.#note.textContent = this.isLeftOut ? LEFT_OUT : dropsCalls ? CALLS_LEFT_OUT : "";
  }

  /** The turn as history. A message whose reply was stopped before any text stands alone. */
  asHistory(next) {
    const { answer, ending } = this.reply;
    if (!answer.text && ending !== "tool_calls") return this.messages;
    return [...this.messages, answer.message(next.#hasResults)];
  }

  get #hasResults() {
    return this.messages[0].role === "tool";
  }
}

/** The messages of the request for the `latest` turn. */
export function history(earlier, latest) {
  const kept = earlier.filter((turn) => !turn.isLeftOut);
  const before = kept.flatMap((turn, index) => turn.asHistory(kept[index + 1] ?? latest));
  return [...before, ...latest.messages];
}

/** A replayed request may hold any message that the API takes. */
function bubble({ role, content, tool_calls }) {
  const shown = [content ?? []].flat().map(showPart);
  if (role === "tool") return h("pre.sent.result", {}, h("span.hint", {}, "Result "), ...shown);
  if (role === "user") {
    return h("p.sent.prose", { dir: "auto" }, h("span.unseen", {}, "You: "), ...shown);
  }
  const calls = [tool_calls ?? []]
    .flat()
    .map((call) => h("code", {}, `${call?.function?.name}(${call?.function?.arguments})`));
  return h("p.replayed.prose", { dir: "auto" }, h("span.hint", {}, role), ...shown, ...calls);
}

function showPart(part) {
  if (typeof part === "string") return part;
  const url = String(part?.image_url?.url);
  if (url.startsWith("data:image/")) return h("img", { src: url, alt: "Attached image" });
  return part?.text ?? h("span.hint", {}, `[${part?.type}] `);
}

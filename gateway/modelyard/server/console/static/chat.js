// The conversation, which is a list of turns.

import { Composer, showProblem } from "./composer.js";
import { button, byId, h } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { Reply } from "./reply.js";
import { areSettingsValid, chatRequest, readSettings, writeSettings } from "./settings.js";
import { history, Turn } from "./turn.js";
import { Undo } from "./undo.js";

const PLAIN = { schema: "", tools: "", others: "", temperature: "", force: false };
const UNSEEN = "This model can't see, so it got a note in place of each earlier image.";

export class Chat {
  element = byId("chat");
  #picker;
  #turns = [];
  #running = null;
  #undo = new Undo();
  #composer = new Composer((message) => this.#send([message]));

  constructor(picker) {
    this.#picker = picker;
    byId("examples").append(...EXAMPLES.map((example) => this.#offer(example)));
    byId("stop").onclick = () => this.stop();
    byId("clear").onclick = () => {
      this.#keep([]);
      this.#composer.write("");
    };
    followTheEnd(byId("scroller"), byId("conversation"));
  }

  stop() {
    this.#running?.abort();
    this.#setRunning(null);
  }

  attach(files) {
    this.#composer.attach(files);
  }

  /**
   * Start anew from a captured request, and say whether the settings could hold it. Undo goes back
   * to `formerModel`.
   */
  replay({ messages, settings }, formerModel) {
    const [turns, former] = [this.#turns, readSettings()];
    writeSettings(settings);
    if (!areSettingsValid()) {
      writeSettings(former);
      return false;
    }
    if (turns.length || Object.values(former).some(isFilled)) {
      this.#undo.offer("The request replaced your chat and settings.", () => {
        this.#keep(turns);
        writeSettings(former);
        this.#picker.choose(formerModel);
        byId("message").focus();
      });
    }
    this.#keep([]);
    return this.#send(messages);
  }

  #offer({ title, about, message, settings }) {
    const label = h("span", {}, h("strong", {}, title), h("span.hint", {}, about));
    return button("button.example", label, () => {
      const [former, draft] = [readSettings(), this.#composer.draft];
      if (draft.some(Boolean) || Object.keys(PLAIN).some((id) => former[id])) {
        this.#undo.offer("The example replaced your settings and draft.", () => {
          writeSettings(former);
          this.#composer.write(...draft);
        });
      }
      writeSettings({ ...PLAIN, ...settings });
      this.#composer.write(message);
    });
  }

  /** Add a turn, and say whether that could be done. */
  #send(messages) {
    const [earlier, turn] = [this.#turns, new Turn(messages)];
    const request = this.#request(earlier, turn);
    if (!request) return false;
    let next = turn;
    for (const each of earlier.toReversed()) {
      each.retire(next);
      if (!each.isLeftOut) next = each;
    }
    this.#keep([...earlier, turn]);
    this.#run(turn, request);
    return true;
  }

  #runAgain(turn) {
    const request = this.#request(this.#turns.slice(0, -1), turn);
    if (request) this.#run(turn, request);
  }

  #request(earlier, turn) {
    return !this.#running && chatRequest(this.#picker.chosen, history(earlier, turn));
  }

  async #run(turn, request) {
    const reply = new Reply(request, () => this.#runAgain(turn));
    const controller = new AbortController();
    this.#setRunning(controller);
    showProblem("");
    const finished = turn.run(reply, controller.signal);
    turn.element.scrollIntoView({ block: "end" });
    byId("message").focus();
    try {
      await finished;
    } finally {
      if (this.#running === controller) this.#setRunning(null);
    }
    if (reply.ending === "tool_calls") {
      reply.answer.askForResults((results) => this.#send(results));
      if (!isTyping()) reply.answer.focusResult();
    }
    await this.#picker.refresh(); // a first load discovers what the model can do
    const isBlind = this.#picker.find(reply.model)?.takes_images === false;
    if (isBlind && request.messages.some(hasImage)) reply.remark(UNSEEN);
  }

  #keep(turns) {
    this.stop();
    for (const turn of this.#turns) if (!turns.includes(turn)) turn.element.remove();
    const added = turns.filter((turn) => !this.#turns.includes(turn));
    byId("conversation").append(...added.map((turn) => turn.element));
    this.#turns = turns;
    byId("welcome").hidden = turns.length > 0;
    showProblem("");
  }

  #setRunning(controller) {
    if (document.activeElement === byId("stop")) byId("message").focus();
    this.#running = controller;
    byId("stop").hidden = !controller;
    byId("send").hidden = Boolean(controller);
  }
}

const hasImage = ({ content }) => [content].flat().some((part) => part?.type === "image_url");

const isFilled = (value) => typeof value === "string" && value !== "";

/** Whether the user has begun on something else, and would lose it along with the focus. */
function isTyping() {
  const field = document.activeElement;
  return field === byId("message") ? field.value !== "" : field.matches("input, textarea");
}

/** Keep the end in sight as the content grows, unless the user has scrolled or stepped into it. */
function followTheEnd(scroller, content) {
  let height = 0;
  new ResizeObserver(() => {
    const wasAtEnd = scroller.scrollTop + scroller.clientHeight > height - 40;
    height = scroller.scrollHeight;
    if (wasAtEnd && !content.matches(":focus-within")) scroller.scrollTop = height;
  }).observe(content);
}

// The playground shows what suits the chosen model: a chat, or a form for one call.

import { CallForm } from "./call_form.js";
import { CALLS, rawCall } from "./calls.js";
import { Chat } from "./chat.js";
import { byId } from "./dom.js";
import { ModelPicker } from "./model_picker.js";
import { asChat, unstreamed } from "./replay.js";
import { setUpSettings } from "./settings.js";

export class PlaygroundPage {
  #picker = new ModelPicker(() => this.#arrange());
  #chat = new Chat(this.#picker);
  /** By use. A view keeps what was typed into it while another is shown. */
  #views = { chat: this.#chat };
  #shown = this.#chat;
  /** The form of a replayed request that is no chat completion, until the user leaves it. */
  #replayed = null;

  constructor() {
    const page = byId("playground-page");
    setUpSettings();
    page.addEventListener("click", ignoreSecondClick, { capture: true });
    onDroppedFiles(page, (files) => this.#shown.attach(files));
    // The focus may be outside the page, as it is when its element has been removed.
    document.addEventListener("keydown", ({ key, isComposing }) => {
      const isInFront = !page.hidden && !document.querySelector("dialog[open]");
      if (key === "Escape" && isInFront && !isComposing) this.#shown.stop();
    });
    byId("model").addEventListener("change", () => this.#showReplayed(null));
  }

  show() {
    this.#picker.refresh();
  }

  /** `body` is the JSON text of a request that was sent to `path`. */
  replay(path, body) {
    const [formerModel, model] = [this.#picker.chosen, JSON.parse(body)?.model];
    const isSpeech = path.includes("/audio/"); // Its recording is not kept, so it can't be sent.
    this.#picker.choose(String(model ?? formerModel), isSpeech ? "transcription" : "chat");
    this.#showReplayed(null);
    if (isSpeech) return;
    const chat = asChat(path, body);
    if (chat && this.#chat.replay(chat, formerModel)) return;
    const call = rawCall(path, unstreamed(path, body), () => this.#showReplayed(null));
    this.#showReplayed(new CallForm(call, this.#picker));
    this.#replayed.send();
  }

  #showReplayed(form) {
    this.#replayed?.stop();
    this.#replayed = form;
    this.#arrange();
  }

  #arrange() {
    const use = this.#picker.use in CALLS ? this.#picker.use : "chat";
    const view = this.#replayed ?? (this.#views[use] ??= new CallForm(CALLS[use], this.#picker));
    if (view === this.#shown) return;
    this.#shown = view;
    const isChat = view === this.#chat;
    byId("chat").hidden = byId("chat-settings").hidden = !isChat;
    byId("call").replaceChildren(...(isChat ? [] : [view.element]));
  }
}

/** A click often puts another button under the pointer, as Send does Stop. */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}

/** Left to itself, a browser would open the file in place of the page, or in a new tab. */
function onDroppedFiles(element, take) {
  element.ondragover = element.ondrop = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    if (event.type === "drop") take([...event.dataTransfer.files]);
  };
}

// The prompt that a request gave the model.

import { json, post } from "./api.js";
import { h } from "./dom.js";
import { explain } from "./failure.js";
import { promptView } from "./prompt_view.js";
import { hint, problem, textBox } from "./widgets.js";

const NEEDS_CAPTURE = "an admin key, and server.capture in the config";
const RENDERED_AGAIN =
  "The prompt as it is rendered now. " +
  `To see its control tokens and cached part, you need ${NEEDS_CAPTURE}.`;

/**
 * The inspector's record of request `id` is exact. Without one, the gateway renders the `chat`
 * again, which it can do only for the body of a chat completion.
 */
export function promptTab(id, chat) {
  const element = h("div", {}, h("p.waiting", {}, "Reading the prompt"));
  findPrompt(id, chat)
    .catch((error) => [problem(...explain(error))])
    .then((content) => element.replaceChildren(...content));
  return element;
}

async function findPrompt(id, chat) {
  const record = id && (await json(`admin/requests/${encodeURIComponent(id)}`).catch(() => null));
  if (record) return [promptView(record)];
  if (!chat) return [hint(`This request's prompt needs ${NEEDS_CAPTURE}.`)];
  const { prompt } = await (await post("apply-template", chat)).json();
  return [h("p.hint.about", {}, RENDERED_AGAIN), textBox("Prompt text", prompt)];
}

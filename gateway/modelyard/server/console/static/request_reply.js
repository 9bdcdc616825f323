// What the model wrote for a captured request, beside what the gateway made of it.

import { h } from "./dom.js";
import { count, dotted } from "./format.js";
import { card, hint, sideBySide } from "./widgets.js";

/** A card for each choice, and for each try at it that was found invalid. */
export function replyCards(record) {
  const choices = [record, ...record.other_choices];
  return choices.flatMap((choice, index) => {
    const name = choices.length > 1 ? `Reply ${index + 1}` : "Reply";
    const discarded = choice.discarded.map((each, at) => tryCard(`${name}, try ${at + 1}`, each));
    return [...discarded, tryCard(name, choice)];
  });
}

function tryCard(title, { output, reply, phases, repairs, faults, failure }) {
  if (output === null && reply === null) return null;
  const notes = dotted(
    reply?.finish_reason && `Finish reason: ${reply.finish_reason}`,
    phases.length > 0 && `written in ${count(phases.length, "phase")}`,
    repairs.length > 0 && `mended: ${repairs.join(", ")}`,
    faults > 0 && `${count(faults, "call")} written badly`,
  );
  const raw = output ?? hint("The upstream parses its own output.");
  return card(
    title,
    failure && h("p.problem", {}, failure),
    sideBySide({ "Raw output": [raw], "Parsed reply": parsed(reply) }),
    notes && hint(notes),
  );
}

function parsed(reply) {
  const { reasoning, content, tool_calls = [] } = reply ?? {};
  const parts = [
    ["reasoning", reasoning],
    ["content", content],
    ...tool_calls.map((call) => ["tool call", `${call.name}(${call.arguments})`]),
  ];
  return parts
    .filter(([, text]) => text)
    .map(([kind, text]) => h("p.part", {}, h("span.kind", {}, kind), text));
}

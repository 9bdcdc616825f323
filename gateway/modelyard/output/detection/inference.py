"""Work out the format of a family that we don't know, from what its template writes."""

import re

from modelyard.output.bodies import Body
from modelyard.output.bodies.json_text import Json
from modelyard.output.bodies.literals import Literals
from modelyard.output.bodies.tagged import Tagged
from modelyard.output.detection.probe import ANSWER, ARGUMENTS, NAME, REASONING, Probe, shared_end
from modelyard.output.format import Block, CallSyntax
from modelyard.output.layout import TOKEN
from modelyard_adapters.tasks import Message

_COMMON_REASONING_MARKERS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<mm:think>", "</mm:think>"),
    ("◁think▷", "◁/think▷"),
)


def infer_reasoning(probe: Probe) -> Block | None:
    """The markers around reasoning, if the template shows any sign of them."""
    prompt = probe.prompt()
    shared, written = probe.reply(Message("assistant", ANSWER, reasoning=REASONING))
    if found := re.match(rf'([^"]*){REASONING}(\s*[<\[][^"]*){ANSWER}', written):
        # The generation prompt may have opened the reasoning, and not always as history does.
        before_reasoning, closer = found.groups()
        unshared = prompt.rpartition(shared)[2] if shared else ""
        opened = re.search(rf"({TOKEN})\s*$", shared)
        for opener in (before_reasoning, unshared, opened[0] if opened else ""):
            if opener.strip() and closer.strip() not in opener:
                return Block((opener,), (closer,))
    # Other templates give themselves away by a switch, or by dropping past turns' reasoning.
    switched = [probe.prompt(tools=False, enable_thinking=on, thinking=on) for on in (True, False)]
    shown = "".join([prompt, *switched, probe.history(Message("assistant", ANSWER))])
    for opener, closer in _COMMON_REASONING_MARKERS:
        past = Message("assistant", opener + REASONING + closer + ANSWER)
        history = probe.history(past, Message("user", "More."))
        dropped = ANSWER in history and REASONING not in history
        if dropped or opener in shown or closer in shown:
            return Block((opener,), (closer,))
    return None


def bare_calls(probe: Probe, reasoning: Block, count: int) -> str:
    """What the template writes for so many calls, without the markup of the turn around them."""
    written = probe.hide_turn_end(probe.calls(count))
    for marker in (*reasoning.open, *reasoning.close):
        written = written.replace(marker.strip(), "")
    return written


def infer_calls(probe: Probe, reasoning: Block) -> CallSyntax | None:
    """Guess the syntax of calls. The caller checks the guess by reading a call with it."""
    one, two = (bare_calls(probe, reasoning, count) for count in (1, 2))
    (key_a, value_a), (key_b, value_b) = ARGUMENTS.items()
    # The call's name, keys and values are known, so what lies between them is its markup.
    gaps = "(.*?)".join(["", NAME, key_a, value_a, key_b, value_b]) + "(.*)"
    if not (found := re.fullmatch(gaps, one.strip(), re.DOTALL)):
        return None
    before, after_name, after_key, between_values, _, after = found.groups()
    between_calls = re.search(f"{value_b}(.*?){NAME}", two, re.DOTALL)
    opener, head = _split_opening(before, between_calls[1] if between_calls else "")
    body: Body
    if after_key.strip().replace(" ", "") == '":"':
        body, after_name = Json(), after_name.rpartition("{")[0]
        if head.lstrip().startswith("{"):
            head, after_name = (re.sub(r"\s*\n\s*", " ", part) for part in (head, after_name))
    elif after_name == "(":
        body = Literals()
    else:
        before_key = _from_marker(shared_end(after_name, between_values))
        after_name = after_name.removesuffix(before_key)
        closer = between_values.removesuffix(before_key).rstrip()
        padded = after_key.endswith("\n") and closer.startswith("\n")
        padding = ("\n", "\n") if padded else ("", "")
        body = Tagged(f"{before_key}{{key}}{after_key}", closer.strip(), padding)
        after = after.removeprefix(closer)
    closers = tuple(re.findall(f"{TOKEN}|```", after))
    if not opener.strip() or (isinstance(body, Tagged) and not body.close):
        return None
    head += "{name}" + after_name
    return CallSyntax((opener,), head, body, tail=closers[:-1], close=closers[-1:])


def _split_opening(before: str, between_calls: str) -> tuple[str, str]:
    """What comes before a first name: the part that opens the run, and the part each call has."""
    brace = before.rfind("{")
    if brace >= 0:
        return before[:brace], before[brace:]
    head = _from_marker(shared_end(before, between_calls))
    opener = before.removesuffix(head)
    if opener.strip():
        return opener, head
    first = re.match(rf"({TOKEN})\s*", before)
    return (first[0], before[first.end() :]) if first else (before, "")


def _from_marker(text: str) -> str:
    """The text from its first opening tag or control token on."""
    start = re.search(r"<(?!/)|\[[A-Z]", text)
    return text[start.start() :] if start else ""

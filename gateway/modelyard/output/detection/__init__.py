"""Find a model's format from its template.

`probe` has the template write a known call. The candidates to read it back are the known formats,
then those in the template's own spelling (`respelling`), and last a guess (`inference`).
"""

import json
import re
from dataclasses import replace
from itertools import takewhile

from modelyard.output.detection.inference import bare_calls, infer_calls, infer_reasoning
from modelyard.output.detection.probe import ARGUMENTS, NAME, Probe, Render
from modelyard.output.detection.respelling import respell
from modelyard.output.format import OutputFormat
from modelyard.output.formats import FORMATS
from modelyard.output.layout import TOKEN, trigger
from modelyard.output.parser import Parser


def detect(render: Render, override: str | None = None) -> OutputFormat:
    """The first format that reads back a call that the template wrote, or else the built-in one."""
    probe = Probe(render)
    reasoning = infer_reasoning(probe)
    written = probe.calls(1)
    known = {
        name: replace(format, reasoning=format.reasoning or reasoning)
        for name, format in FORMATS.items()
    }
    if override:
        return replace(known[override], native=NAME in probe.prompt() + written)
    built_in = replace(known["hermes"], native=False)
    if NAME not in written:
        return built_in
    candidates = list(known.values())
    call = bare_calls(probe, built_in.reasoning_markers, count=1)
    candidates += filter(None, (respell(format, call, reasoning) for format in FORMATS.values()))
    if calls := infer_calls(probe, built_in.reasoning_markers):
        candidates.append(OutputFormat(calls, reasoning))
    return next((format for format in candidates if _reads_back(format, probe, written)), built_in)


def _reads_back(format: OutputFormat, probe: Probe, written: str) -> bool:
    """Whether the format reads the probe's call from what the template wrote, and nothing else."""
    openers = format.calls.lead[:1] + format.calls.open
    if not any(trigger(opener) in written for opener in openers):
        # The format may forgive a missing opener, but we would write one that the model doesn't.
        return False
    parser = Parser(format, {NAME: probe.tool})
    spans = parser.feed(written) + parser.close()
    in_call = takewhile(lambda span: span.kind != "call_end", spans)
    if any(span.kind == "repair" and span.text != "json" for span in in_call):
        return False  # A format that has to mend the template's own markup is not its format.
    name, arguments, text = (
        "".join(span.text for span in spans if span.kind == kind)
        for kind in ("name", "arguments", "text")
    )
    same_arguments = "".join(arguments.split()) == json.dumps(ARGUMENTS, separators=(",", ":"))
    before_name = takewhile(lambda span: span.kind != "name", spans)
    # After the call, a control token that the format doesn't ask for is one that ends the turn.
    leftover = probe.hide_turn_end("".join(span.text for span in before_name))
    leftover += re.sub(TOKEN, "", probe.hide_turn_end(text))
    return name == NAME and same_arguments and not leftover.strip()

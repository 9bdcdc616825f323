"""Recognise a known format whose tags a template spells in another way."""

import re
from dataclasses import replace

from modelyard.output.bodies.tagged import Tagged
from modelyard.output.detection.probe import ARGUMENTS, NAME
from modelyard.output.format import Block, CallSyntax, OutputFormat
from modelyard.output.layout import fill

_WORDS = r'[^<>="\s](?:[^<>="\n]*[^<>="\s])?'
"""What stands between the punctuation of tags."""
_BARRED_TOKEN = r"｜\w+｜"
"""A control token that is only a part of a tag."""


def respell(known: OutputFormat, call: str, reasoning: Block | None) -> OutputFormat | None:
    """The known format in the words of the probe's call, if the two are punctuated alike."""
    syntax, body = known.calls, known.calls.body
    if not isinstance(body, Tagged) or known.turn or not syntax.open:
        return None
    usual = _probe_call(syntax, body)
    if _punctuation(usual) != _punctuation(call):
        return None
    spellings = dict(zip(re.findall(_WORDS, usual), re.findall(_WORDS, call), strict=True))

    def spell(layout: str) -> str:
        return re.sub(_WORDS, lambda words: spellings.get(words[0], words[0]), layout)

    # Whether a line break pads a value is no matter of spelling, but it must be the same.
    if ("\n" + next(iter(ARGUMENTS.values())) in call) != (body.padding[0] == "\n"):
        return None
    respelled = CallSyntax(
        open=(spell(syntax.open[0]),),
        lead=tuple(map(spell, syntax.lead)),
        head=spell(syntax.head),
        body=replace(
            body, key=spell(body.key), close=spell(body.close), text_type=spell(body.text_type)
        ),
        tail=tuple(map(spell, syntax.tail)),
        close=(spell(syntax.close[0]),),
    )
    tokens = (*map(spell, known.tokens), *re.findall(_BARRED_TOKEN, call))
    return OutputFormat(respelled, reasoning, tokens=tuple(dict.fromkeys(tokens)))


def _probe_call(syntax: CallSyntax, body: Tagged) -> str:
    text = syntax.open[0] + fill(syntax.head, NAME)
    for key, value in ARGUMENTS.items():
        text += body.key.format(key=key, type=body.text_type) + value + body.close
    return text + "".join(syntax.tail) + syntax.close[0]


def _punctuation(text: str) -> str:
    return "".join(re.sub(_WORDS, "w", text).split())

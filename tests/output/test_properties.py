"""What holds for any output at all."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelyard.output.formats import FORMATS
from modelyard.output.layout import TOKEN
from modelyard.output.values import Values
from modelyard.reply.stops import StopMatcher
from tests.output.reading import parser_for, read

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

SCRAPS = [*"{}[]()<>\"',:=\\ \n1é", "write", "text", "true", '"name": ', '"arguments": ', "\\u12"]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def markup_of(family):
    """Whole openings, which lead deep into a call, and every marker alone."""
    format = FORMATS[family]
    calls, body = format.calls, vars(format.calls.body)
    keys = [re.sub("{key}", key, body.get("key", "")) for key in ("text", "items", "other")]
    elements = [body.get("prefix", "") + tag for tag in ("<text>", "<item>", "</item>")]
    framing = [
        *format.reasoning_markers.open,
        *format.reasoning_markers.close,
        *format.answer.open,
        format.turn,
    ]
    inner = [key.replace("{type}", "true") for key in keys] + [body.get("close", "")] + elements
    whole = [calls.opening("write")] * 5 + framing + inner + [*calls.tail, *calls.close]
    return whole + re.findall(TOKEN, repr(format))


def split(data, text):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=12)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@pytest.mark.parametrize("family", FORMATS)
@seeded
@given(data=st.data(), cut=st.booleans())
def test_any_split_of_any_output_gives_the_same_spans(family, data, cut):
    part = st.sampled_from(markup_of(family)) | st.sampled_from(SCRAPS) | st.text(max_size=3)
    text = "".join(data.draw(st.lists(part, min_size=4, max_size=25)))
    whole = read(family, [text], cut, repairs=True)
    assert read(family, text, cut, repairs=True) == whole
    assert read(family, split(data, text), cut, repairs=True) == whole

    parser = parser_for(family)
    for span in parser.feed(text) + parser.close(cut):
        if span.kind in ("text", "reasoning"):
            assert text[: span.end].endswith(span.text)


@seeded
@given(st.dictionaries(st.text("ab_", min_size=1), JSON_VALUES, max_size=4))
def test_python_calls_mean_what_python_would_take_them_to(arguments):
    written = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    found = dict(read("olmo", [f"<function_calls>write({written})</function_calls>"]))
    assert json.loads(found["arguments"]) == arguments


@seeded
@given(st.data(), st.text("abc", max_size=20), st.lists(st.text("abc", min_size=1, max_size=4)))
def test_text_ends_at_the_earliest_stop_however_it_is_split(data, text, strings):
    stops = StopMatcher(tuple(strings))
    shown = "".join(map(stops.feed, split(data, text))) + stops.feed("", final=True)
    assert shown == text[: min((text.index(s) for s in strings if s in text), default=len(text))]


def leaves(value, path="$"):
    if isinstance(value, dict):
        for key, item in value.items():
            step = f".{key}" if key.isidentifier() else f"[{json.dumps(key, ensure_ascii=False)}]"
            yield from leaves(item, path + step)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)


@seeded
@given(st.data(), JSON_VALUES, st.booleans(), st.sampled_from([None, 2]))
def test_values_add_up_to_the_document(data, value, ascii, indent):
    values, found = Values(), {}
    for piece in split(data, json.dumps([value], ensure_ascii=ascii, indent=indent)):
        for path, text in values.feed(piece).items():
            found[path] = found.get(path, "") + text
    assert found == dict(leaves([value]))


@seeded
@given(st.lists(st.sampled_from([*SCRAPS, "\\ud83d", "[" * 2000])))
def test_values_of_broken_json_can_always_be_sent(pieces):
    values = Values()
    for piece in pieces:
        assert all(path.startswith("$") for path in values.feed(piece))

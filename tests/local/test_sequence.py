"""From a job to its outputs, with the test in the model runner's place."""

import json
import shutil

import pytest

from modelyard_adapters.contract import End, Start
from modelyard_adapters.errors import ContextExceeded, InvalidRequest
from modelyard_adapters.local.inputs import InputProcessor
from modelyard_adapters.transformers import TransformersSettings
from tests.adapters.driving import Result
from tests.parts import tiny
from tests.parts.local import job

END = 2
PAIR = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}


def inputs_for(folder):
    return InputProcessor(TransformersSettings(model=str(folder)), folder, tiny.tokenizer())


@pytest.fixture(scope="module")
def inputs():
    return inputs_for(tiny.folder())


@pytest.fixture
def new_sequence(inputs):
    def new_sequence(*segments, **options):
        outputs = []
        return inputs.new_sequence(job(*segments or ["hi"], **options), outputs.append), outputs

    return new_sequence


def write(sequence, text):
    for token in sequence.tokenizer.encode([text]):
        sequence.accept(token)


@pytest.mark.parametrize(
    ("written", "options", "text", "end"),
    [
        ("é<|im_end|>more", {}, "é", End("stop")),
        ("a<|im_start|>b<|im_end|>", {}, "ab", End("stop")),
        ("a<|im_start|><|im_end|>", {"markers": ["<|im_end|>"]}, "a<|im_end|>", End("stop")),
        ("😀", {"max_tokens": 4}, "😀", End("length")),
        ("😀", {"max_tokens": 3}, "\ufffd", End("length")),
        ("x" * 2000, {"max_tokens": 10**9}, "x" * 1022, End("length", truncated=True)),
        ("x" * 2000, {"max_tokens": None}, "x" * 1022, End("length", truncated=True)),
        ("a<|fim_prefix|>b", {"suffix": "z"}, "a", End("stop")),
        ("true", {"schema": {"type": "boolean"}, "max_tokens": 4}, "true", End("stop")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_how_an_output_ends(new_sequence, written, options, text, end):
    sequence, outputs = new_sequence(**options)
    write(sequence, written)
    reply = Result.of(outputs)
    assert (reply.text, reply.end) == (text, end)
    assert reply.tokens == len(sequence.tokens) - sequence.prompt_length


def test_a_suffix_is_plain_text_between_the_fill_tokens(new_sequence):
    sequence, _ = new_sequence("a", suffix="b<|im_end|>")
    prompt = "<|fim_prefix|>a<|fim_suffix|>b<|im_end|><|fim_middle|>"
    assert sequence.tokenizer.decode(sequence.tokens) == prompt
    assert END not in sequence.tokens


def test_min_tokens_with_a_suffix_ignores_a_control_token_that_has_no_logit():
    folder, tokenizer = tiny.folder(), tiny.tokenizer()
    size = len(tokenizer)
    tokenizer.add_tokens(["<|image|>"], special_tokens=True)
    settings = TransformersSettings(model=str(folder))
    inputs = InputProcessor(settings, folder, tokenizer, vocabulary_size=size)
    (draw,) = inputs.new_sequence(job("a", suffix="b", min_tokens=2), [].append).draws()
    assert (len(draw.allowed), draw.allowed[END]) == (size, False)


@pytest.mark.parametrize(
    ("segments", "options", "param"),
    [
        ([""], {}, "prompt"),
        ([99_999], {}, "prompt"),
        (["a"], {"logit_bias": {99_999: 1}}, "logit_bias"),
        (["a"], {"mirostat": 2}, "mirostat"),
        (["a"], {"schema": {"type": "integer", "minimum": 2, "maximum": 1}}, "response_format"),
        (["a"], {"schema": {"type": "string", "pattern": "("}}, "response_format"),
        (["a"], {"schema": PAIR, "begun": "[1"}, "response_format"),
    ],
)
def test_a_refusal_names_its_field(new_sequence, segments, options, param):
    with pytest.raises(InvalidRequest) as refusal:
        new_sequence(*segments, **options)
    assert refusal.value.param == param


def test_a_prompt_may_fill_the_context_only_to_be_scored(new_sequence):
    assert new_sequence(*[9] * 1024, max_tokens=0)[0].room == 0
    with pytest.raises(ContextExceeded, match="1024 tokens > 1023"):
        new_sequence(*[9] * 1024)


def test_an_enormous_prompt_is_refused_unread(new_sequence, inputs, monkeypatch):
    monkeypatch.setattr(inputs.tokenizer, "encode", None)
    with pytest.raises(ContextExceeded):
        new_sequence("a " * 10**6)
    with pytest.raises(ContextExceeded):
        new_sequence("a", suffix="a " * 10**6)


def test_the_text_of_a_control_token_is_forced_as_text(new_sequence):
    sequence, outputs = new_sequence(schema={"const": "<|im_end|>"}, max_tokens=50)
    sequence.accept_forced()
    assert json.loads(Result.of(outputs).text) == "<|im_end|>"


def test_no_control_token_can_hide_in_a_string(new_sequence):
    sequence, _ = new_sequence(schema=PAIR, begun='{"name": "A', markers=["<|im_start|>"])
    allowed = sequence.draws()[0].allowed
    assert allowed.sum() > 100
    assert not allowed[list(sequence.tokenizer.control_ids)].any()


@pytest.mark.parametrize("begun", ['{"name": "é", "age": 3', '{\n  "name":"é" ,"age":3'])
def test_a_schema_goes_on_from_text_of_any_spacing(new_sequence, begun):
    sequence, outputs = new_sequence(schema=PAIR, begun=begun)
    write(sequence, "6}")
    assert Result.of(outputs).end == End("stop")


def test_sequences_with_one_schema_do_not_share_their_progress(new_sequence):
    (first, _), (second, _) = new_sequence(schema=PAIR), new_sequence(schema=PAIR)
    before = second.draws()[0].allowed.copy()
    first.accept_forced()
    assert (second.draws()[0].allowed == before).all()
    assert (first.draws()[0].allowed != before).any()


def test_forced_tokens_keep_to_the_limit(new_sequence):
    sequence, outputs = new_sequence(schema={"const": "x" * 50}, max_tokens=3)
    sequence.accept_forced()
    reply = Result.of(outputs)
    assert (reply.start, reply.tokens, reply.end) == (Start(2), 3, End("length"))


@pytest.mark.parametrize(
    ("config", "asked", "expected"),
    [
        ({}, {}, (1, 0, 1, 1)),
        ({"temperature": 0.6, "top_k": 20, "repetition_penalty": 1.1}, {}, (0.6, 20, 1, 1.1)),
        ({"temperature": 0.6, "top_k": 20, "top_p": 0.9}, {"top_k": 0}, (0.6, 0, 0.9, 1)),
        ({"do_sample": False, "temperature": 0.6}, {}, (0, 0, 1, 1)),
        ({"do_sample": False}, {"temperature": 2}, (2, 0, 1, 1)),
    ],
)
def test_unset_values_come_from_the_generation_config(tmp_path, config, asked, expected):
    shutil.copy(tiny.folder() / "config.json", tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps(config))
    params = (
        inputs_for(tmp_path).new_sequence(job("a", **{"temperature": None} | asked), print).params
    )
    assert (params.temperature, params.top_k, params.top_p, params.repeat_penalty) == expected


@pytest.mark.parametrize(("generation", "ends"), [(None, {END, 7, 8}), ([6], {END, 6})])
def test_an_inner_config_hides_no_end_token(tmp_path, generation, ends):
    config = {"eos_token_id": [7, 8], "text_config": {"eos_token_id": 7}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": generation}))
    assert inputs_for(tmp_path).new_sequence(job("a"), print).end_tokens == ends


def test_tokens_that_the_generation_config_suppresses_are_banned(tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({"suppress_tokens": [7, 10**6]}))
    assert inputs_for(tmp_path).new_sequence(job("a"), print).params.bias == {7: float("-inf")}

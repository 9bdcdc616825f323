import pytest
from tokenizers import normalizers

from modelyard_adapters.contract import Prompt, Verbatim
from modelyard_adapters.local.checkpoints import token_positions
from modelyard_adapters.local.tokenizer import Tokenizer
from tests.local.test_tokenizer import sentencepiece
from tests.parts import tiny

pytestmark = pytest.mark.real  # Its tokenizers come from transformers.


def normalizing():
    original = tiny.tokenizer()
    steps = [normalizers.NFKC(), normalizers.Lowercase()]
    original.backend_tokenizer.normalizer = normalizers.Sequence(steps)
    return original


def with_images():
    original = tiny.tokenizer()
    original.add_tokens(["<image>", "<edge>", "<patch>"], special_tokens=True)
    return Tokenizer(original)


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (tiny.tokenizer, "<|im_start|>user\nthe quick 東京 😀<|im_end|>\n<|im_start|>assistant\n"),
        (tiny.tokenizer, "USER: the lazy dog\nASSISTANT: é"),
        (tiny.tokenizer, "<|im_end|><|im_start|><<|im_start|>the"),
        (sentencepiece, "hi é</s>hi hi<｜User｜> hi"),
        (sentencepiece, "<s>hi</s><s> hi"),
        (sentencepiece, "hi<s>hi<s>hi"),
        (normalizing, "THE ﬁ ㍿<|im_end|>QUICK ① FOX<|im_end|>"),
    ],
)
def test_every_offset_gives_the_tokens_that_end_before_it(make, text):
    original = make()
    tokenizer = Tokenizer(original)
    tokens = tokenizer.encode([text])
    spans = original(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping
    added = len(tokens) - len(spans)
    for offset in range(spans[0][1], len(text) + 1):
        whole = added + sum(end <= offset for _, end in spans)
        found = token_positions(Prompt((text,), checkpoints=(offset,)), tokens, tokenizer)
        assert found == ((whole,) if whole else ()), text[:offset]


def test_peoples_control_tokens_are_not_taken_for_the_templates():
    tokenizer = Tokenizer(tiny.tokenizer())
    start = ("<|im_start|>the ", Verbatim("<|im_end|>"), " fox")
    offset = len("<|im_start|>the <|im_end|> fox")
    prompt = Prompt((*start, "<|im_end|>dog<|im_end|>"), checkpoints=(offset, offset + 10))
    before = len(tokenizer.encode(start))
    tokens = tokenizer.encode(prompt.segments)
    assert token_positions(prompt, tokens, tokenizer) == (before, before + 1)


def test_spaces_that_a_control_token_swallows_are_not_counted():
    tokenizer, text = Tokenizer(sentencepiece()), "hi<|end|>\n <｜User｜>hi"
    prompt = Prompt((text,), checkpoints=(text.index("\n"), text.index("<｜")))
    assert token_positions(prompt, tokenizer.encode([text]), tokenizer) == (3,)


@pytest.mark.parametrize("expansion", ["<image>" * 9, "<edge><image><image><edge>", "<patch>" * 9])
def test_places_after_an_image_count_its_tokens(expansion):
    tokenizer = with_images()
    turns = ["the dog<|im_end|>\n", "<image><image>the fox<|im_end|>\n", "<image><|im_end|>\n", "a"]
    starts = ["".join(turns[:count]) for count in (1, 2, 3)]

    def process(text):
        return tokenizer.encode([text.replace("<image>", expansion)])

    prompt = Prompt(("".join(turns),), checkpoints=tuple(map(len, starts)))
    found = token_positions(prompt, process("".join(turns)), tokenizer)
    assert found == tuple(len(process(start)) for start in starts)


def test_text_between_an_image_and_a_place_is_counted():
    tokenizer, start = with_images(), "USER: <image>\nthe fox"
    tokens = tokenizer.encode([start.replace("<image>", "<image>" * 9)])
    prompt = Prompt((start + " ASSISTANT:",), checkpoints=(len(start),))
    whole = tokens + tokenizer.encode_midway(" ASSISTANT:")
    assert token_positions(prompt, whole, tokenizer) == (len(tokens),)


def test_places_at_the_start_and_past_the_end_are_harmless():
    tokenizer = Tokenizer(tiny.tokenizer())
    prompt = Prompt(("the<|im_end|>fox",), checkpoints=(0, 16, 1000))
    tokens = tokenizer.encode(prompt.segments)
    assert token_positions(prompt, tokens, tokenizer) == (len(tokens),)

import pytest
import tokenizers
from tokenizers import AddedToken, decoders, models, pre_tokenizers, processors
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerFast

from modelyard_adapters.contract import Verbatim
from modelyard_adapters.errors import EngineDown, InvalidRequest, Unsupported
from modelyard_adapters.local.grammar import Grammars
from modelyard_adapters.local.tokenizer import Tokenizer
from tests.parts import models as real
from tests.parts import tiny

pytestmark = pytest.mark.real


def sentencepiece():
    """Shaped like Llama 2's: a BOS, a space before the first word, and bytes as a fallback."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", *map(chr, range(33, 127)), "hi", "▁hi", "▁<"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    merges = [("h", "i"), ("▁", "hi"), ("▁", "<")]
    backend = tokenizers.Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    backend.add_special_tokens(["<unk>", "<s>", "</s>", AddedToken("<|end|>", rstrip=True)])
    backend.add_tokens(["<think>", "<｜User｜>"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>", eos_token="</s>")


@pytest.fixture(scope="module")
def original():
    return sentencepiece()


@pytest.fixture(scope="module")
def tokenizer(original):
    return Tokenizer(original)


@pytest.mark.parametrize(
    "text", ["", "hi", "hi</s>hi", "hi<|end|>\n  hi", "<think>hi<｜User｜> é😀", "</s></s>"]
)
def test_template_text_is_encoded_as_transformers_does(original, tokenizer, text):
    assert tokenizer.encode([text]) == original.encode(text)


@pytest.mark.parametrize(
    ("segments", "names"),
    [
        (["hi"], ["<s>", "▁hi"]),
        (["<s>hi"], ["<s>", "hi"]),
        ([2, "hi"], ["</s>", "hi"]),
        ([Verbatim("<s>")], ["<s>", "▁<", "s", ">"]),
        (["hi ", Verbatim("</s>"), "hi"], ["<s>", "▁hi", "▁<", "/", "s", ">", "hi"]),
        (["h", Verbatim("i")], ["<s>", "▁hi"]),
        (["</", "s>"], ["<s>", "▁<", "/", "s", ">"]),
    ],
)
def test_bos_comes_once_and_plain_text_is_one_piece(original, tokenizer, segments, names):
    assert original.convert_ids_to_tokens(tokenizer.encode(segments)) == names


def test_role_markers_are_controls_even_unflagged_but_other_added_tokens_are_text(tokenizer):
    assert tokenizer.find_controls("<think> <｜User｜> </s> <|other|>") == {"<｜User｜>", "</s>"}


def test_the_longer_of_two_controls_wins():
    original = tiny.tokenizer()
    original.add_tokens(["<|im_end|>x"], special_tokens=True)
    assert Tokenizer(original).find_controls("a<|im_end|>x") == {"<|im_end|>x"}


@pytest.mark.parametrize("make", [sentencepiece, tiny.tokenizer])
def test_spellings_and_decoding_give_the_text_back(make):
    tokenizer, text = Tokenizer(make()), "hi é 😀\n</s><|im_end|>"
    assert (
        b"".join(tokenizer.token_bytes[t] for t in tokenizer.encode_midway(text)) == text.encode()
    )
    assert tokenizer.decode(tokenizer.encode([text])[len(tokenizer.opening) :]) == text


@pytest.mark.parametrize("token", [-1, 10**30])
def test_an_id_out_of_range_is_refused(tokenizer, token):
    for use in (tokenizer.encode, tokenizer.decode):
        with pytest.raises(InvalidRequest, match="ids run from 0"):
            use([token])


def test_a_token_that_the_model_lacks_is_refused(original):
    with pytest.raises(InvalidRequest):
        Tokenizer(original, len(original) - 1).encode(["<｜User｜>"])


def test_a_schema_never_allows_the_padding_of_a_vocabulary(original):
    grammars = Grammars(Tokenizer(original, len(original) + 50), {2})
    allowed = grammars.start({"type": "string"}, '"a').allowed()
    assert (len(allowed), allowed[-50:].any()) == (len(original) + 50, False)


def test_a_tokenizer_written_in_python_is_refused_with_the_cause():
    with pytest.raises(EngineDown) as failure:
        Tokenizer(ByT5Tokenizer())
    assert "tokenizer.json" in failure.value.detail


def test_a_suffix_needs_its_tokens(tokenizer):
    with pytest.raises(Unsupported) as refusal:
        tokenizer.fill_in_prompt(["a"], "b")
    assert refusal.value.param == "suffix"


def test_forced_text_gets_no_space_from_sentencepiece(tokenizer):
    grammar = Grammars(tokenizer, {2}).start({"const": {"hi": "é</s>"}})
    forced = b"".join(tokenizer.token_bytes[token] for token in grammar.forced())
    assert forced.decode() == '{"hi": "é</s>"}'


@pytest.mark.parametrize(
    ("model", "control"), [(real.CHAT, "<|im_end|>"), ("google/flan-t5-small", "</s>")]
)
def test_real_tokenizers_agree_and_keep_verbatim_text_plain(model, control):
    original = AutoTokenizer.from_pretrained(model)
    tokenizer, text = Tokenizer(original), f"Fish & chips, 12 € {control} then\n\n  more"
    assert tokenizer.encode([text]) + tokenizer.closing == original.encode(text)
    assert tokenizer.controls[control] not in tokenizer.encode(["a ", Verbatim(control)])

"""Prompts to token ids and back, keeping people's text apart from control tokens."""

import json
import re
import secrets
from collections.abc import Collection, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import tokenizers

from modelyard_adapters.contract import Segment, Verbatim
from modelyard_adapters.errors import Unsupported
from modelyard_adapters.fitting import check_token_ids
from modelyard_adapters.local.failures import unloadable
from modelyard_adapters.local.hub import read_json
from modelyard_adapters.spellings import ROLE_SHAPED, Spellings, find_fill_tokens

# A character that merges with no other.
LEAD = "\x02"


def load_tokenizer(folder: Path, trust_remote_code: bool = False) -> Any:
    """Load transformers' tokenizer, and never mistral-common's, which has no `tokenizer.json`."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        folder, trust_remote_code=trust_remote_code, mistral_format=False
    )
    if not tokenizer.chat_template:
        # Only a processor reads this file, and a vision model may be run without its processor.
        tokenizer.chat_template = read_json(folder / "chat_template.json").get("chat_template")
    return tokenizer


def read_templates(*owners: Any) -> dict[str, str]:
    """The chat templates, by name, of the first processor or tokenizer that has any."""
    stated = (getattr(owner, "chat_template", None) for owner in owners)
    found: str | dict[str, str] = next(filter(None, stated), {})
    return {"default": found} if isinstance(found, str) else found


class Tokenizer:
    """A transformers tokenizer, made safe for any thread.

    It encodes with a copy in which each control token has a secret name. Only template text is
    rewritten to those names, so people's text can't reach them, and yet a prompt is encoded in
    one piece, with the tokenizer's own rules for the spaces around a control token.
    """

    def __init__(self, original: Any, size: int | None = None) -> None:
        """Of the original, only `backend_tokenizer` and `special_tokens_map` are read.

        `size` is the width of the model's logits, which is often not the vocabulary's.
        """
        if not hasattr(original, "backend_tokenizer"):
            raise unloadable(f"a {type(original).__name__} can't be used; it needs tokenizer.json")
        spec = json.loads(original.backend_tokenizer.to_str())
        added = spec["added_tokens"]
        self.controls: dict[str, int] = {
            token["content"]: token["id"]
            for token in added
            if token["special"] or ROLE_SHAPED.fullmatch(token["content"])
        }
        self.control_ids = frozenset(self.controls.values())
        named = original.special_tokens_map.items()
        self.special_tokens = {name: text for name, text in named if isinstance(text, str)}
        vocabulary = original.backend_tokenizer.get_vocab()
        self.size = size or len(vocabulary)
        self.writable_controls = sorted(token for token in self.control_ids if token < self.size)
        """The control tokens that have a logit. Others, such as an image's, are only ever read."""
        self.token_bytes = _token_bytes(vocabulary, spec, self.size)
        self._decoder = original.backend_tokenizer.decoder
        self._controls = Spellings(self.controls)

        secret = secrets.token_hex(8)
        self._aliases = {text: f"{secret}{token}x" for text, token in self.controls.items()}
        for token in added:
            token["content"] = self._aliases.get(token["content"], token["content"])
        spec.update(padding=None, truncation=None)
        self._encoder = tokenizers.Tokenizer.from_str(json.dumps(spec))
        self.opening, self.closing = _framing(self._encoder)
        """The ids that the model wants before and after a text."""
        self._true_ids = {self._encoder.token_to_id(t["content"]): t["id"] for t in added}
        self._names = {token: name for name, token in vocabulary.items()}
        self._unknown = vocabulary.get(self.special_tokens.get("unk_token"))
        self._lead = self._encode(LEAD)

    def find_controls(self, text: str) -> set[str]:
        return self._controls.find(text)

    def encode(self, segments: Sequence[Segment]) -> list[int]:
        ids: list[int] = []
        for are_ids, run in groupby(segments, lambda segment: isinstance(segment, int)):
            if are_ids:
                ids += [token for token in run if isinstance(token, int)]
            else:
                text = "".join(map(self._alias_controls, run))
                ids += self.encode_midway(text) if ids else self._with_bos(self._encode(text))
        # Text is checked too: a tokenizer may know tokens that the model lacks.
        self.check(ids, "prompt")
        return ids

    def encode_plain(self, text: str) -> list[int]:
        """People's text by itself, without the tokens that the model wants around it."""
        ids = self._encode(text)
        self.check(ids, "prompt")
        return ids

    def encode_midway(self, text: str) -> list[int]:
        """Plain text that follows other text, so without the space SentencePiece starts with."""
        ids, lead = self._encode(LEAD + text), len(self._lead)
        return ids[lead:] if ids[:lead] == self._lead else self._encode(text)

    def fill_in_prompt(self, prefix: Sequence[Segment], suffix: str) -> tuple[Segment, ...]:
        """The prompt that asks for what goes between these two."""
        if tokens := find_fill_tokens(self.controls.__contains__):
            before, between, after = tokens
            return (before, *prefix, between, Verbatim(suffix), after)
        raise Unsupported("suffix", "this model has no fill-in-the-middle tokens")

    def decode(self, ids: Sequence[int]) -> str:
        names = [self._names.get(token, "") for token in self.check(ids, "tokens")]
        return str(self._decoder.decode(names)) if self._decoder else " ".join(names)

    def check(self, ids: Collection[int], param: str) -> Collection[int]:
        check_token_ids(ids, self.size, param)
        return ids

    def _with_bos(self, ids: list[int]) -> list[int]:
        """Add BOS, if the model wants one and it isn't there."""
        return ids if ids[: len(self.opening)] == self.opening else self.opening + ids

    def _alias_controls(self, segment: Segment) -> str:
        if isinstance(segment, Verbatim):
            return segment.text
        return self._controls.pattern.sub(lambda found: self._aliases[found[0]], str(segment))

    def _encode(self, text: str) -> list[int]:
        # Unlike `encode`, this lets go of the GIL.
        (encoding,) = self._encoder.encode_batch_fast([text], add_special_tokens=False)
        ids = []
        for token in encoding.ids:
            if token in self._true_ids:
                ids.append(self._true_ids[token])
            elif token in self.control_ids and token != self._unknown:
                ids += self._letter_by_letter(token)
            else:
                ids.append(token)
        return ids

    def _letter_by_letter(self, control: int) -> list[int]:
        """A control token's text as ordinary tokens.

        A Unigram vocabulary holds its control tokens, so plain text can still produce one.
        """
        model = self._encoder.model
        return [piece.id for letter in self._names[control] for piece in model.tokenize(letter)]


def _token_bytes(vocabulary: dict[str, int], spec: dict[str, Any], size: int) -> list[bytes]:
    added = {token["content"] for token in spec["added_tokens"]}
    byte_level = "ByteLevel" in str(spec["decoder"])
    byte_of = _byte_letters()

    def to_bytes(name: str) -> bytes:
        if byte_level:
            return name.encode() if name in added else bytes(map(byte_of.__getitem__, name))
        if re.fullmatch("<0x[0-9A-F]{2}>", name):
            return bytes.fromhex(name[3:5])
        return (name if ROLE_SHAPED.fullmatch(name) else name.replace("▁", " ")).encode()

    table = [b""] * size
    for name, token in vocabulary.items():
        if token < size:
            table[token] = to_bytes(name)
    return table


def _byte_letters() -> dict[str, int]:
    """In a byte-level vocabulary, a visible byte is itself, and the others count up from U+0100."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in visible]
    return {chr(b): b for b in visible} | {chr(256 + at): b for at, b in enumerate(others)}


def _framing(encoder: Any) -> tuple[list[int], list[int]]:
    framed, bare = encoder.encode("a").ids, encoder.encode("a", add_special_tokens=False).ids
    start = framed.index(bare[0])
    return framed[:start], framed[start + len(bare) :]

"""JSON schemas and regular expressions as token masks, through llguidance."""

import json
import string
from collections.abc import Collection
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from modelyard_adapters.errors import InvalidRequest, Unsupported
from modelyard_adapters.local.tokenizer import Tokenizer
from modelyard_adapters.tasks import JSON

CACHED_SCHEMAS = 64


class Grammar:
    """One output's progress through its schema or pattern."""

    def __init__(self, matcher: LLMatcher, size: int) -> None:
        self._matcher = matcher
        self._size = size

    @property
    def complete(self) -> bool:
        return self._matcher.is_stopped()

    def allowed(self) -> NDArray[np.bool_]:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)

    def forced(self) -> list[int]:
        return self._matcher.compute_ff_tokens()

    def allowed_start(self, tokens: list[int]) -> list[int]:
        """As many of these tokens as may come next, in turn."""
        return tokens[: self._matcher.validate_tokens(tokens)]

    def fork(self) -> "Grammar":
        return Grammar(self._matcher.deep_copy(), self._size)

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise _refusal(self._matcher)


class Grammars:
    """Compiles schemas for one model. Any thread may; llguidance lets go of the GIL meanwhile."""

    def __init__(self, tokenizer: Tokenizer, ends: Collection[int]) -> None:
        self._size = tokenizer.size
        self._vocabulary = _Vocabulary(tokenizer, ends)
        self._tokenizer = LLTokenizer(
            TokenizerWrapper(self._vocabulary), eos_token=sorted(ends) or None
        )
        self._compile = lru_cache(CACHED_SCHEMAS)(self._compile_anew)
        self._compile_pattern = lru_cache(CACHED_SCHEMAS)(self._compile_pattern_anew)

    def start(self, schema: JSON, begun: str = "") -> Grammar:
        if not self._vocabulary.can_write_json:
            raise Unsupported("response_format", "this model's vocabulary can't spell JSON")
        text = json.dumps({key: value for key, value in schema.items() if key != "x-guidance"})
        written = self._vocabulary(begun.encode())
        # Fixed spacing forces three times as many tokens, but `begun` may be spaced otherwise.
        for free_spacing in (False, True):
            matcher = self._compile(text, free_spacing).deep_copy()
            if matcher.consume_tokens(written):
                return Grammar(matcher, self._size)
        raise InvalidRequest("The text so far does not match the schema.", param="response_format")

    def start_pattern(self, pattern: str, begun: str = "") -> Grammar:
        matcher = self._compile_pattern(pattern).deep_copy()
        if not matcher.consume_tokens(self._vocabulary(begun.encode())):
            raise InvalidRequest("The text so far does not match the pattern.", param="pattern")
        return Grammar(matcher, self._size)

    def _compile_pattern_anew(self, pattern: str) -> LLMatcher:
        return self._new_matcher(LLMatcher.grammar_from_regex(pattern))

    def _compile_anew(self, schema: str, free_spacing: bool) -> LLMatcher:
        grammar = LLMatcher.grammar_from_json_schema(
            schema,
            # What a mask can't express, such as uniqueItems, is left to the gateway's validation.
            defaults={"lenient": True, "coerce_one_of": True},
            overrides={"whitespace_pattern": r"[ \n\r\t]{1,40}"}
            if free_spacing
            else {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "},
        )
        return self._new_matcher(grammar)

    def _new_matcher(self, grammar: str) -> LLMatcher:
        limits = LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0, limits=limits)
        # Some faults only show in the first mask.
        matcher.compute_bitmask()
        if matcher.is_error():
            raise _refusal(matcher)
        return matcher


class _Vocabulary:
    """Our tokenizer, in the shape that llguidance wants.

    llguidance's own wrapper would force a control token where a schema only spells its text.
    """

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, ends: Collection[int]) -> None:
        self._encode = tokenizer.encode_midway
        self.eos_token_id = min(ends, default=0)
        hidden = tokenizer.control_ids.union(ends)
        self.special_token_ids = [token for token in hidden if token < tokenizer.size]
        self.tokens = tokenizer.token_bytes
        self._bytes = {
            data[0]: token
            for token, data in enumerate(self.tokens)
            if len(data) == 1 and token not in hidden
        }
        self.can_write_json = self._bytes.keys() >= set(string.punctuation.encode())

    def __call__(self, text: bytes) -> list[int]:
        ids = self._encode(text.decode(errors="ignore"))
        # A normalizer may have changed the text.
        if b"".join(self.tokens[token] for token in ids) == text:
            return ids
        return [self._bytes[byte] for byte in text if byte in self._bytes]


def _refusal(matcher: LLMatcher) -> InvalidRequest:
    reason = matcher.get_error().partition("\n")[0][:300]
    return InvalidRequest(f"The constraint can't be enforced: {reason}", param="response_format")

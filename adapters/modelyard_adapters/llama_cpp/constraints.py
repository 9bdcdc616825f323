"""Constrained decoding on one server: a schema or pattern as the grammar fields of a request."""

from dataclasses import dataclass
from functools import partial

from modelyard_adapters.contract import Job
from modelyard_adapters.errors import ContextExceeded, InvalidRequest
from modelyard_adapters.gbnf.grammars import Grammars, is_constrained
from modelyard_adapters.gbnf.rules import START
from modelyard_adapters.llama_cpp.vocabulary import Vocabulary
from modelyard_adapters.remote.client import Remote
from modelyard_adapters.remote.failures import parsing_reply
from modelyard_adapters.tasks import JSON

_BIASES = "generation_settings/logit_bias"


@dataclass(frozen=True, slots=True)
class _GrammarSupport:
    """How one server treats a grammar, as found by trying it."""

    takes_trials: bool
    """Whether the build feeds `generation_prompt` to a grammar.

    Newer ones don't, and need no trial: they refuse a grammar that they can't parse.
    """
    hidden: dict[str, int]
    """The control tokens that don't end a reply."""


class Constraints:
    """Turns jobs' constraints into grammars, and checks that this server enforces each one."""

    def __init__(self, remote: Remote, vocabulary: Vocabulary) -> None:
        self._remote = remote
        self._vocabulary = vocabulary
        self._support: _GrammarSupport | None = None
        self._end_tokens: frozenset[int] | None = None
        self._grammars = Grammars()

    async def apply(self, job: Job, body: JSON) -> JSON:
        """The request, with the fields that constrain it, if the job has a constraint."""
        if not is_constrained(job):
            return body
        # With the end banned, a finished grammar allows no token at all, and the server aborts.
        body = body | {"ignore_eos": False}
        if self._support is None:
            self._support = await self._detect_support()
        support = self._support
        verify = partial(self._verify, job, body) if support.takes_trials else None
        grammar = await self._grammars.write(job, verify)
        # A hidden token satisfies a grammar by its spelling, and then is missing from the text.
        banned = [(id, False) for text, id in support.hidden.items() if text not in job.markers]
        biases = [*body.get("logit_bias", ()), *banned]
        return body | {"grammar": grammar, "logit_bias": biases}

    async def end_tokens(self) -> frozenset[int]:
        """The tokens that end a reply. Empty if the server doesn't tell."""
        if self._end_tokens is None:
            self._end_tokens = await self._find_end_tokens()
        return self._end_tokens

    async def _verify(self, job: Job, body: JSON, rules: str) -> None:
        # A pattern may match any text, so the trial's grammar starts with a letter of its own.
        if not await self._is_enforced(f'root ::= "a" {START}{rules}', body):
            kind = "pattern" if job.schema is None else "schema"
            raise InvalidRequest(f"llama.cpp can't compile this {kind}.", param="response_format")

    async def _is_enforced(self, grammar: str, body: JSON) -> bool:
        """Whether the server holds text to this grammar. It ignores one that it can't parse.

        The trial gives it text that it must refuse. It has the request's own prompt, so as to
        evict no other from the server's cache.
        """
        # Only this type of grammar is fed the text. The server drops a first token that has a
        # space, as SentencePiece's `!` would.
        fields = {"grammar": grammar, "grammar_type": "tool_calls", "generation_prompt": "\n!"}
        trial = body | fields | {"n_predict": 1}
        try:
            async with await self._remote.stream("/completion", trial):
                return False
        except ContextExceeded:
            raise
        except InvalidRequest as error:
            if "sampler" not in error.message:
                raise
            return True

    async def _detect_support(self) -> _GrammarSupport:
        # A build that takes no trials goes on to read the prompt, so it must be a short one.
        takes_trials = await self._is_enforced('root ::= "a"', {"prompt": "a", "stream": True})
        ends = await self.end_tokens()
        controls = self._vocabulary.controls if ends else {}  # never risk banning the end
        return _GrammarSupport(
            takes_trials, {text: id for text, id in controls.items() if id not in ends}
        )

    async def _find_end_tokens(self) -> frozenset[int]:
        # `ignore_eos` bans the end tokens, and the last event lists what was banned.
        request = {
            "prompt": "a",
            "n_predict": 1,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "response_fields": [_BIASES],
        }
        async with await self._remote.stream("/completion", request) as reply:
            with parsing_reply():
                ends = {bias["token"] async for event in reply for bias in event.get(_BIASES, ())}
        return frozenset(ends)

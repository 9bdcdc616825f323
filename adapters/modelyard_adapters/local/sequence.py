"""One generation in progress: its tokens, how far the model has computed them, and its output."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from modelyard_adapters.contract import End, Job, Output, Piece, Start
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.events import IMPOSSIBLE, Logprob
from modelyard_adapters.local.prefix_cache import Key
from modelyard_adapters.local.sampling import Draw, SamplingParams
from modelyard_adapters.tasks import PENALTY_WINDOW

if TYPE_CHECKING:
    from modelyard_adapters.local.grammar import Grammar
    from modelyard_adapters.local.tokenizer import Tokenizer

Send = Callable[[Output | ModelyardError], None]
TopLogprobs = Iterable[tuple[int, float]]
"""The likeliest token ids with their log probabilities, best first."""
Sample = tuple[int, float, TopLogprobs]
"""A token, its log probability, and its alternatives."""
ImageInputs = Mapping[str, NDArray[Any]]
"""What a processor gives a model besides the tokens, by the names of the model's arguments."""


@dataclass(frozen=True, slots=True)
class ImageSpan:
    """Tokens of a prompt that stand for images, and are prefilled in one piece."""

    start: int
    end: int
    digest: int
    """Tells these images from others, which have the same tokens. It is below 2**63."""
    outline: ImageInputs = field(default_factory=dict)
    """Its inputs without the pixels. They are enough to give its tokens their positions."""
    load: Callable[[], ImageInputs] = dict
    """Gives all its inputs, for which it may have to process the image."""


@dataclass(eq=False, kw_only=True)
class Sequence:
    """One job in the scheduler. It takes sampled tokens, sends the outputs and decides its end.

    A fault in its grammar ends this sequence alone, and is not raised into the batch.
    """

    job: Job
    tokens: list[int]
    """The prompt, then the output so far."""
    images: tuple[ImageSpan, ...] = ()
    params: SamplingParams
    grammar: Grammar | None
    end_tokens: Collection[int]
    room: int
    """How many tokens the context has left after the prompt."""
    tokenizer: Tokenizer
    send: Send
    continues_prompt: bool = True
    """If not, the output drops the space that SentencePiece puts before a first word."""
    hinted_checkpoints: tuple[int, ...] = ()
    """The prompt's `checkpoints`, in tokens."""
    done: bool = False
    """Finished, failed or cancelled. The event loop may set it at any time."""

    computed: int = 0
    """How many of `tokens` its KV cache holds. The runner advances it."""
    cached: int = 0
    """How many of those came from the prefix cache."""
    prefill_end: int = 0
    """How many tokens it had when it was last admitted. Those are prefilled."""
    checkpoints: set[int] = field(default_factory=set)
    """The lengths at which later sequences are expected to want its state."""
    max_chunk: int | None = None
    """The most tokens that it prefills in a pass, after a longer chunk has run out of memory."""
    draft: list[int] = field(default_factory=list)
    """A guess at its next tokens, for the next decode pass to check."""
    draft_is_predicted: bool = False
    accepted_draft: int = 0
    """How many tokens of the last draft it kept."""
    runs_alone: bool = False
    """It was in a forward pass that failed. It shares none now, so another failure is its own."""

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)
        self.vocabulary = range(self.tokenizer.size)
        """The ids that have logits. An image's token may lie outside, as in Llama 3.2 Vision."""
        self.prompt_key: Key = np.array(self.tokens, np.int64)
        for span in self.images:
            self.prompt_key[span.start] = -1 - span.digest
        self._checking: int | None = None
        """Where the draft begins in `tokens`, while it is being checked."""
        self._predicted = self._predicted_right = 0
        asked = self.job.sampling.max_tokens
        self.max_tokens = self.room if asked is None else min(asked, self.room)
        self.logprobs = self.job.sampling.logprobs
        """None, or how many alternatives go with each token's log probability."""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        markers = (self.tokenizer.controls.get(marker) for marker in self.job.markers)
        self._hidden = self.tokenizer.control_ids.union(self.end_tokens).difference(markers)
        self._hidden = self._hidden.union(self.job.sampling.stop_token_ids or ())
        self._min_tokens = self.job.sampling.min_tokens or 0
        self._started = False
        self._prompt_logprobs: list[Logprob] = []
        if self.job.score_prompt:
            self._prompt_logprobs.append(Logprob(self.tokenizer.token_bytes[self.tokens[0]], None))
        self._forced = self._find_forced()
        self._replay(self.job.resume)

    @property
    def output_length(self) -> int:
        return len(self.tokens) - self.prompt_length

    @property
    def pending_image(self) -> ImageSpan | None:
        """The span that has to be prefilled next, if it has come to one."""
        return next((span for span in self.images if span.start == self.computed), None)

    def images_within(self, length: int) -> list[ImageSpan]:
        return [span for span in self.images if span.end <= length]

    def outside_images(self, position: int) -> int:
        """The position, or the start of the image that it would cut."""
        return next((s.start for s in self.images if s.start < position < s.end), position)

    def cache_key(self, length: int) -> Key:
        """Its first tokens as the prefix cache knows them."""
        output = np.array(self.tokens[self.prompt_length : length], np.int64)
        return np.concatenate([self.prompt_key[:length], output])

    def draws(self) -> list[Draw]:
        """How to choose its next token, and the one that would follow each token of its draft."""
        grammar = self.grammar.fork() if self.grammar and self.draft else self.grammar
        history, draws = self.tokens[-PENALTY_WINDOW:], list[Draw]()
        try:
            for index in range(len(self.draft) + 1):
                if index and grammar:
                    grammar.advance(self.draft[index - 1])
                position = self.output_length + index
                penalties = self.params.penalties(history + self.draft[:index], self.vocabulary)
                allowed = self._allowed_tokens(grammar, position)
                draws.append(Draw(self.params, position, penalties, allowed, self.logprobs))
        except ModelyardError as error:
            self.fail(error)
            return [Draw(self.params, 0, {}, None, None)] * (len(self.draft) + 1)
        return draws

    def positions_to_score(self, end: int) -> range:
        """The positions below `end` whose logits are still needed for the prompt's logprobs."""
        if not self.job.score_prompt:
            return range(0)
        return range(len(self._prompt_logprobs) - 1, min(end, self.prompt_length - 1))

    def add_prompt_logprob(self, token: int, logprob: float, top: TopLogprobs) -> None:
        self._prompt_logprobs.append(self._logprob(token, logprob, top))

    def accept(self, token: int, logprob: float = 0.0, top: TopLogprobs = ()) -> None:
        """Take a sampled token, and any that the schema then forces."""
        self._emit_token(token, logprob, top)
        self._forced = self._find_forced()
        self.accept_forced()

    def accept_samples(self, samples: list[Sample]) -> int:
        """Take the samples of its `draws` for as long as they bear out the draft.

        Return how many tokens of the draft it has kept.
        """
        start, draft = len(self.tokens), self.draft
        if self.draft_is_predicted:
            self._predicted += len(draft)
        self.accepted_draft = 0
        self._checking = start
        # A schema may force more tokens after a sample, so the output says which sample is next.
        while not self.done and self.accepted_draft == len(self.tokens) - start:
            self.accept(*samples[self.accepted_draft])
        self._checking = None
        return self.accepted_draft

    def accept_forced(self) -> None:
        """Take the tokens that the schema leaves no choice in."""
        forced, self._forced = self._forced, []
        for token in forced:
            self._emit_token(token)

    def finish(self, end: End) -> None:
        if not self.done:
            self.done = True
            right, wrong = self._predicted_right, self._predicted - self._predicted_right
            self._emit(
                replace(end, accepted_prediction_tokens=right, rejected_prediction_tokens=wrong)
            )

    def finish_at_limit(self) -> None:
        self.finish(self._length_end())

    def fail(self, error: ModelyardError) -> None:
        if not self.done:
            self.done = True
            self.send(error)

    def _allowed_tokens(self, grammar: Grammar | None, position: int) -> NDArray[np.bool_] | None:
        """Which tokens may come at a position of the output, if not all."""
        allowed = grammar.allowed() if grammar and not (self.done or grammar.complete) else None
        if position >= self._min_tokens:
            return allowed
        going_on = np.ones(self.tokenizer.size, np.bool_) if allowed is None else allowed.copy()
        going_on[list(self.end_tokens)] = False
        return going_on if going_on.any() else allowed

    def _check_draft(self, token: int) -> None:
        """Count a new token, if it is the draft's next."""
        index = self.accepted_draft
        if self._checking == len(self.tokens) - index and self.draft[index : index + 1] == [token]:
            self.accepted_draft += 1
            self._predicted_right += self.draft_is_predicted

    def _replay(self, tokens: Iterable[int]) -> None:
        """Go silently through an earlier run's output, into the state that it was in."""
        for token in tokens:
            _, end = self._append(token)
            if end:
                self.finish(end)
                return
            # Forced text could be tokenized differently from its middle, so a run is kept whole.
            if self._forced and self._forced[0] == token:
                del self._forced[0]
            else:
                self._forced = self._find_forced()

    def _find_forced(self) -> list[int]:
        """The tokens that the grammar forces next. Any that need logprobs are sampled instead."""
        scored = self.logprobs is not None or self.job.score_prompt
        if self.done or scored or not self.grammar:
            return []
        return self.grammar.forced()

    def _emit_token(self, token: int, logprob: float = 0.0, top: TopLogprobs = ()) -> None:
        if self.done:
            return
        self._check_draft(token)
        try:
            text, end = self._append(token)
        except ModelyardError as error:
            self.fail(error)
            return
        hidden_end = token in self.end_tokens and token in self._hidden
        reported = self.logprobs is not None and not hidden_end
        logprobs = (self._logprob(token, logprob, top),) if reported else ()
        self._emit(Piece(text, 1, logprobs, (token,)))
        if end:
            self.finish(end)

    def _append(self, token: int) -> tuple[str, End | None]:
        """Add a token. Return the characters that it completes, and the end if it is the last."""
        if self.grammar:
            self.grammar.advance(token)
        self.tokens.append(token)
        data = b"" if token in self._hidden else self.tokenizer.token_bytes[token]
        if not self.continues_prompt and self.output_length == 1:
            data = data.removeprefix(b" ")
        end = None
        if token in self.end_tokens or (self.grammar and self.grammar.complete):
            end = End("stop")
        elif self.output_length >= self.max_tokens:
            end = self._length_end()
        return self._decoder.decode(data, final=end is not None), end

    def _length_end(self) -> End:
        return End("length", truncated=self.max_tokens != self.job.sampling.max_tokens)

    def _emit(self, output: Output) -> None:
        # Start waits for the first output, so that a failure in the prompt keeps its status.
        if not self._started:
            self._started = True
            cached = min(self.cached, self.prompt_length)
            self.send(Start(self.prompt_length, cached, tuple(self._prompt_logprobs)))
        self.send(output)

    def _logprob(self, token: int, logprob: float, top: TopLogprobs = ()) -> Logprob:
        alternatives = tuple(self._logprob(*alternative) for alternative in top)
        finite = logprob if logprob > -inf else IMPOSSIBLE
        return Logprob(self.tokenizer.token_bytes[token], finite, alternatives)

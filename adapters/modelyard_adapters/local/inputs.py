"""Turns jobs into sequences. It runs beside the model's thread, so that streams keep flowing."""

from pathlib import Path
from typing import Any

from modelyard_adapters.calls import Kind
from modelyard_adapters.contract import Job, ModelInfo, Prompt
from modelyard_adapters.errors import ContextExceeded, InvalidRequest, Unsupported
from modelyard_adapters.local.card import stated_context, stated_ends, token_ids
from modelyard_adapters.local.checkpoints import token_positions
from modelyard_adapters.local.grammar import Grammar, Grammars
from modelyard_adapters.local.hub import read_json
from modelyard_adapters.local.images import ImageProcessor, Vision
from modelyard_adapters.local.options import LocalOptions
from modelyard_adapters.local.sampling import SamplingParams
from modelyard_adapters.local.sequence import ImageSpan, Send, Sequence
from modelyard_adapters.local.tokenizer import Tokenizer, read_templates


class InputProcessor:
    """Checks and tokenizes a model's prompts, and compiles their constraints."""

    def __init__(
        self,
        settings: LocalOptions,
        folder: Path,
        tokenizer: Any,
        *,
        vision: Vision | None = None,
        vocabulary_size: int | None = None,
        context_length: int | None = None,
        kind: Kind | None = None,
    ) -> None:
        """`tokenizer` is transformers'. Sizes default to those in config.json.

        `kind` is for a model that doesn't generate.
        """
        config = read_json(folder / "config.json")
        text_config = config.get("text_config") or {}
        self._defaults = read_json(folder / "generation_config.json")
        ends = stated_ends(self._defaults, config, text_config) | token_ids(tokenizer.eos_token_id)
        config |= text_config
        self._encoder_decoder = bool(config.get("is_encoder_decoder"))
        self._context = context_length or stated_context(config)
        self.tokenizer = Tokenizer(tokenizer, vocabulary_size or config.get("vocab_size"))
        self._longest_token = max(map(len, self.tokenizer.token_bytes))
        self._ends = {token for token in ends if token < self.tokenizer.size}
        self._grammars = None if kind else Grammars(self.tokenizer, self._ends)
        self._images = vision and ImageProcessor(vision, settings.processor_options, self.tokenizer)

        self.info = ModelInfo(
            slots=settings.slots,
            context_length=self._context,
            kind=kind or ("vision" if vision else "text"),
            templates=read_templates(vision and vision.processor, tokenizer),
            special_tokens=self.tokenizer.special_tokens,
        )

    def new_sequence(self, job: Job, send: Send) -> Sequence:
        """Check all that can be checked before the model is troubled."""
        if not self._grammars:
            raise Unsupported("model", "this model generates no text")
        asked, prompt, ends = job.sampling, job.prompt, self._ends
        asked.refuse("mirostat", reason="only llama.cpp has it")
        self.tokenizer.check(asked.logit_bias or (), "logit_bias")
        stop_tokens = set(self.tokenizer.check(asked.stop_token_ids or (), "stop_token_ids"))
        self.tokenizer.check(job.resume, "resume")
        if job.suffix is not None:
            prompt = Prompt(
                self.tokenizer.fill_in_prompt(prompt.segments, job.suffix), prompt.images
            )
            # Families end a middle in many ways: a file separator, padding, the next prefix.
            ends = ends.union(self.tokenizer.writable_controls)
        tokens, images = self.encode(prompt)
        room = self._room_after(tokens, needed=0 if asked.max_tokens == 0 else 1)
        grammar: Grammar | None = None
        if job.schema is not None:
            grammar = self._grammars.start(job.schema, job.begun)
        elif job.pattern is not None:
            grammar = self._grammars.start_pattern(job.pattern, job.begun)
        banned = token_ids(self._defaults.get("suppress_tokens"))
        if asked.ignore_eos and not grammar:
            banned |= ends - stop_tokens
        return Sequence(
            job=job,
            tokens=tokens,
            images=images,
            hinted_checkpoints=token_positions(prompt, tokens, self.tokenizer),
            params=SamplingParams.resolve(
                asked, self._defaults, [token for token in banned if token < self.tokenizer.size]
            ),
            grammar=grammar,
            end_tokens=ends | stop_tokens,
            room=room,
            tokenizer=self.tokenizer,
            send=send,
            continues_prompt=not self._encoder_decoder,
        )

    def encode(self, prompt: Prompt) -> tuple[list[int], tuple[ImageSpan, ...]]:
        """The prompt's ids, and where its images lie in them."""
        self.check_characters(len(prompt.text))
        if prompt.images:
            if not self._images:
                raise Unsupported("image_url", "this model takes only text")
            return self._images.process(prompt)
        tokens = self.tokenizer.encode(prompt.segments)
        closed = self._encoder_decoder or self.info.kind in ("embedding", "rerank")
        if closed and not all(isinstance(segment, int) for segment in prompt.segments):
            tokens += self.tokenizer.closing
        return tokens, ()

    def most_characters(self, tokens: int) -> int:
        """How much of a text is worth tokenizing, to keep this many of its tokens."""
        return tokens * self._longest_token

    def check_characters(self, characters: int) -> None:
        """Spare the seconds and gigabytes of tokenizing a text that can't possibly fit."""
        if (fewest := characters // self._longest_token) > self._context:
            raise ContextExceeded(fewest, self._context)

    def _room_after(self, prompt: list[int], needed: int) -> int:
        """How many tokens fit after a prompt, which is refused if it leaves fewer than `needed`."""
        if not prompt:
            raise InvalidRequest("The prompt is empty.", param="prompt")
        if self._encoder_decoder:
            # The decoder has a context of its own, which starts with one token.
            limit, room = self._context, self._context - 1
        else:
            limit, room = self._context - needed, self._context - len(prompt)
        if len(prompt) > limit:
            raise ContextExceeded(len(prompt), limit)
        return room

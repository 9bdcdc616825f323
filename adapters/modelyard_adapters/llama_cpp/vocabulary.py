"""The server's tokenizer, and prompts in the forms that the server takes."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Self

from modelyard_adapters.contract import Prompt, Segment, Verbatim
from modelyard_adapters.errors import InvalidRequest, Unsupported
from modelyard_adapters.fitting import check_token_ids
from modelyard_adapters.llama_cpp.controls import find_control_tokens
from modelyard_adapters.remote.client import Remote
from modelyard_adapters.remote.failures import parsing_reply
from modelyard_adapters.spellings import Spellings, break_control
from modelyard_adapters.tasks import JSON

IMAGE_MARKER = "<__media__>"
"""An image's place in a prompt, on any replica. The server's own marker replaces it."""

Mixed = list[str | int]


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """One server's tokenizer, with its control tokens and BOS as they were read at load."""

    remote: Remote
    size: int | None
    controls: dict[str, int]
    spellings: Spellings
    bos_text: str
    bos: int | None
    """None unless the model wants its prompts to start with BOS."""

    @classmethod
    async def learn(
        cls, remote: Remote, props: JSON, source: str, size: int | None, *, vision: bool
    ) -> Self:
        """`source` is the text of the model's templates, in which control tokens are looked for."""
        controls = await find_control_tokens(remote, source, size or 0)
        spellings = await asyncio.to_thread(
            Spellings, {*controls, IMAGE_MARKER} if vision else controls
        )
        added = (await remote.call("/tokenize", {"content": "", "add_special": True}))["tokens"]
        bos_text = props.get("bos_token", "")
        bos = added[0] if added else None
        if bos_text in controls and bos != controls[bos_text]:
            bos = None  # The token that the server adds is another, such as EOS.
        return cls(remote, size, controls, spellings, bos_text, bos)

    def check(self, ids: Collection[int], param: str) -> None:
        check_token_ids(ids, self.size or 2**31, param)

    async def check_stop_tokens(self, ids: Collection[int]) -> None:
        """Refuse a stop token that is only a part of a character, since no stream would show it."""
        self.check(ids, "stop_token_ids")
        if not (ordinary := list({*ids}.difference(self.controls.values()))):
            return
        reply = await self.remote.call("/tokenize", {"content": ordinary, "with_pieces": True})
        with parsing_reply():
            partial = [token["id"] for token in reply["tokens"] if isinstance(token["piece"], list)]
        if partial:
            raise Unsupported("stop_token_ids", f"token {partial[0]} is a part of a character")

    async def tokenize(self, content: str | Mixed, **options: bool) -> list[int]:
        reply = await self.remote.call("/tokenize", {"content": content, **options})
        with parsing_reply():
            return list(reply["tokens"])

    async def detokenize(self, ids: Sequence[int]) -> str:
        self.check(ids, "prompt")
        reply = await self.remote.call("/detokenize", {"tokens": ids})
        with parsing_reply():
            return str(reply["content"])

    async def encode(self, segments: Sequence[Segment]) -> str | Mixed:
        """A prompt for the server, which adds BOS before a string, and never before an id."""
        texts = [segment for segment in segments if isinstance(segment, str)]
        if len(texts) < len(segments):
            return await self._encode_mixed(segments)
        text = "".join(texts)
        if self.bos is not None and self.bos_text and text.startswith(self.bos_text):
            return [self.bos, self._without_bos(text)]
        return text

    def encode_with_images(self, prompt: Prompt, media_marker: str) -> JSON:
        """A multimodal prompt. It takes no ids."""
        parts = []
        for segment in prompt.segments:
            if isinstance(segment, int):
                raise InvalidRequest("A prompt with images can't hold token ids.", param="prompt")
            if isinstance(segment, Verbatim):
                parts.append(self.break_controls(segment.text))
            else:
                parts.append(segment.replace(IMAGE_MARKER, media_marker))
        text = self._without_bos("".join(parts))
        if text.count(media_marker) != len(prompt.images):
            message = "The model's template did not place each image once."
            raise InvalidRequest(message, param="messages")
        return {"prompt_string": text, "multimodal_data": [i.base64 for i in prompt.images]}

    def break_controls(self, text: str) -> str:
        """People's text, for where the server takes no ids: its control tokens get a U+200B."""
        return self.spellings.pattern.sub(lambda found: break_control(found[0]), text)

    async def cut(self, text: str, limit: int) -> str:
        """The text of a text's first tokens."""
        if len(text.encode()) < limit:
            return text
        ids = await self.tokenize(text, parse_special=False)
        return text if len(ids) <= limit else await self.detokenize(ids[:limit])

    def _without_bos(self, text: str) -> str:
        return text if self.bos is None else text.removeprefix(self.bos_text)

    async def _encode_mixed(self, segments: Sequence[Segment]) -> Mixed:
        """A prompt of text and ids.

        Text between two control tokens is tokenized whole, so a `Verbatim` leaves no seam.
        """
        ids = [segment for segment in segments if isinstance(segment, int)]
        self.check(ids, "prompt")
        if len(ids) == len(segments):
            return [*ids]
        mixed: Mixed = []
        for are_ids, group in groupby(self._split(segments), lambda part: isinstance(part, int)):
            run = list(group)
            if are_ids:
                mixed += [part for part in run if isinstance(part, int)]
                continue
            text = "".join(part.text if isinstance(part, Verbatim) else str(part) for part in run)
            if any(isinstance(part, Verbatim) for part in run):
                mixed += await self._tokenize_plainly(text)
            else:
                mixed.append(text)
        given_as_ids = isinstance(segments[0], int)
        if self.bos is None or given_as_ids or mixed[:1] == [self.bos]:
            return mixed
        return [self.bos, *mixed]

    async def _tokenize_plainly(self, text: str) -> list[int]:
        """A text's ids, with no control token among them.

        The server finds some control tokens even when told not to, so those are cut in two.
        """
        ids = await self.tokenize(text, parse_special=False)
        if set(ids).isdisjoint(self.controls.values()):
            return ids
        cuts = [found.start() + 1 for found in self.spellings.pattern.finditer(text)]
        parts: Mixed = [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
        return await self.tokenize(parts, parse_special=False)

    def _split(self, segments: Sequence[Segment]) -> Iterator[Segment]:
        for segment in segments:
            if isinstance(segment, str):
                parts = self.spellings.pattern.split(segment)
                yield from (self.controls.get(part, part) for part in parts if part)
            else:
                yield segment

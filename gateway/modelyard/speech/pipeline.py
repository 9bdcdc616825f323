"""A transcription request's work.

route -> a slot -> decode -> window -> failover(adapter.perform) -> the next window
                \\-> failover(adapter.perform), with the whole file
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from modelyard import calls
from modelyard.gateway import Gateway
from modelyard.request import RequestContext
from modelyard.request.transcript import Choice, Try
from modelyard.routing.failover import Failover
from modelyard.routing.fallbacks import with_fallbacks
from modelyard.routing.model import Model
from modelyard.speech.decoder import decoding
from modelyard.speech.windows import Windows
from modelyard_adapters.events import Text, Usage
from modelyard_adapters.speech import Segment, Transcribe, Transcription, Word

TELLING_TOKENS = 10
"""A window with this much text settles the language. A jingle or an "okay" must not, since Whisper
translates speech into the language that it is told."""

Send = Callable[[str], Awaitable[None]]


async def transcribe(
    gateway: Gateway,
    name: str | None,
    call: Transcribe,
    context: RequestContext,
    send: Send | None = None,
) -> Transcription:
    """The whole transcription. `send` is given its text piece by piece, as it is heard."""

    async def run(model: Model) -> Transcription:
        async with model.use(context) as profile:
            with calls.checking_kind(profile, call), Failover(model, context) as failover:
                work = _Run(failover, call, send)
                if "samples" in profile.info.optional_fields:
                    return await work.in_windows()
                return await work.at_once()

    return await with_fallbacks(gateway.catalog, name, context, run)


@dataclass(slots=True)
class _Run:
    """One recording on one model."""

    failover: Failover
    call: Transcribe
    send: Send | None
    record: Try = field(default_factory=lambda: Try(0))
    usage: Usage = field(default_factory=Usage)
    text: str = ""

    def __post_init__(self) -> None:
        context = self.failover.context
        context.usages = [self.usage]
        if context.transcript:
            context.transcript.choices.append(Choice((), [self.record]))

    async def at_once(self) -> Transcription:
        heard = await self.failover.perform(self.call)
        await self._add(heard)
        return heard

    async def in_windows(self) -> Transcription:
        """Transcribe window by window. If a replica fails, the next takes the lost window."""
        await self.failover.take_slot()  # So the slots bound the decoders too.
        language = self.call.language
        fullest = Transcription("", 0)
        segments: list[Segment] = []
        words: list[Word] = []
        async with decoding(self.call.audio.data) as read:
            windows = Windows(read)
            while window := await windows.next():
                call = replace(self.call, audio=window.samples, language=language)
                heard = window.place(await self.failover.perform(call))
                windows.advance(heard.seconds)
                fullest = max(fullest, heard, key=lambda each: each.usage.completion_tokens)
                if fullest.usage.completion_tokens >= TELLING_TOKENS:
                    language = fullest.language
                segments += heard.segments
                words += heard.words
                await self._add(heard)
        return Transcription(
            self.text, windows.position, fullest.language, tuple(segments), tuple(words), self.usage
        )

    async def _add(self, heard: Transcription) -> None:
        """Count a window's work, and send its text. So a request that is broken off has paid."""
        self.usage.prompt_tokens += heard.usage.prompt_tokens
        self.usage.completion_tokens += heard.usage.completion_tokens
        if not (text := heard.text if self.text else heard.text.lstrip()):
            return
        self.text += text
        self.record.events.append(Text(text))
        if self.send:
            context = self.failover.context
            context.first_token = context.first_token or context.elapsed
            await self.send(text)

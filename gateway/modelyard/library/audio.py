"""`engine.audio`: speech to text, with the arguments and replies of OpenAI's client."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import IO, Any, Literal, Required, TypedDict, Unpack, overload

from modelyard.gateway import Gateway
from modelyard.library import replies
from modelyard.library.stream import AsyncStream, Put, Stream, start
from modelyard.protocols.speech import reply
from modelyard.protocols.speech.form import Upload
from modelyard.protocols.speech.request import decode_form, describe
from modelyard.request import RequestContext
from modelyard.speech.pipeline import transcribe
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import JSON

Content = bytes | IO[bytes] | PathLike[str] | str
File = Content | tuple[str, Content] | tuple[str, Content, str]
"""A recording or its path; or its name and that, with a media type that is not needed."""
JsonFormat = Literal["json", "verbose_json"]
TextFormat = Literal["text", "srt", "vtt"]


class SpeechArguments(TypedDict, total=False):
    file: Required[File]
    model: str
    language: str
    prompt: str
    temperature: float
    timestamp_granularities: list[Literal["segment", "word"]]
    request_id: str


@dataclass(frozen=True)
class AsyncSpeech:
    """`engine.audio.transcriptions`, or with `_translate`, `engine.audio.translations`."""

    _gateway: Callable[[], Gateway]
    _translate: bool

    @overload
    async def create(
        self, *, response_format: JsonFormat = "json", **arguments: Unpack[SpeechArguments]
    ) -> replies.Transcription: ...
    @overload
    async def create(
        self, *, response_format: TextFormat, **arguments: Unpack[SpeechArguments]
    ) -> str: ...
    @overload
    async def create(
        self, *, stream: Literal[True], **arguments: Unpack[SpeechArguments]
    ) -> AsyncStream[replies.TranscriptEvent]: ...
    async def create(self, **arguments: Any) -> Any:
        gateway, operation = self._gateway(), "translation" if self._translate else "transcription"
        context = RequestContext(key="python", operation=operation)
        context.id = arguments.get("request_id") or context.id
        form = arguments | {"file": await asyncio.to_thread(_read, arguments.get("file"))}
        body = decode_form(form, translate=self._translate)
        context.streamed = body.stream

        async def run(put: Put[Any]) -> None:
            async def send(text: str) -> None:
                put(replies.TranscriptEvent.model_validate(reply.delta_event(text)))

            async with gateway.requests.open(context):
                if context.transcript:
                    context.transcript.body = describe(form)
                with gateway.requests.run(context):
                    heard = await transcribe(
                        gateway, body.model, body.call(), context, send if body.stream else None
                    )
            if body.stream:
                put(replies.TranscriptEvent.model_validate(reply.done_event(heard)))
            else:
                put(await asyncio.to_thread(lambda: _typed(reply.write(body, heard))))

        return await start(run, stream=body.stream)


@dataclass(frozen=True)
class AsyncAudio:
    transcriptions: AsyncSpeech
    translations: AsyncSpeech


@dataclass(frozen=True)
class Speech:
    _create: Callable[..., Any]

    @overload
    def create(
        self, *, response_format: JsonFormat = "json", **arguments: Unpack[SpeechArguments]
    ) -> replies.Transcription: ...
    @overload
    def create(
        self, *, response_format: TextFormat, **arguments: Unpack[SpeechArguments]
    ) -> str: ...
    @overload
    def create(
        self, *, stream: Literal[True], **arguments: Unpack[SpeechArguments]
    ) -> Stream[replies.TranscriptEvent]: ...
    def create(self, **arguments: Any) -> Any:
        return self._create(**arguments)


@dataclass(frozen=True)
class Audio:
    transcriptions: Speech
    translations: Speech


def _read(file: File | None) -> Upload:
    match file:
        case (str(name), content, *_):
            return Upload(name, _read(content).data)
        case bytes():
            return Upload("", file)
        case str() | PathLike():
            return Upload(Path(file).name, Path(file).read_bytes())
    if file and hasattr(file, "read") and isinstance(data := file.read(), bytes):
        return Upload(Path(str(getattr(file, "name", ""))).name, data)
    raise InvalidRequest("file: give a path, bytes, or a file opened with 'rb'", param="file")


def _typed(written: JSON | str) -> replies.Transcription | str:
    return written if isinstance(written, str) else replies.Transcription.model_validate(written)

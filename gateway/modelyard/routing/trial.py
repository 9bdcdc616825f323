"""A request for one token, which tells a broken engine from a run of bad requests."""

import io
import wave
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from modelyard_adapters.calls import GENERATING_KINDS, Embed, Rerank
from modelyard_adapters.contract import (
    Adapter,
    ChatAdapter,
    Job,
    ModelInfo,
    Prompt,
    PromptAdapter,
)
from modelyard_adapters.errors import (
    EngineBusy,
    EngineDown,
    EngineError,
    InvalidRequest,
    ModelyardError,
)
from modelyard_adapters.speech import BYTES_PER_SECOND, SAMPLE_RATE, AudioFile, Samples, Transcribe
from modelyard_adapters.tasks import Chat, Completion, Message, Sampling, Task

TEXT = "Hello"
ONE_TOKEN = Sampling(max_tokens=1)


async def run_trial(adapter: Adapter, info: ModelInfo) -> None:
    """Raise `EngineDown` if the engine fails its usual kind of request, and answers no other."""
    usual, *others = _requests(adapter, info)
    try:
        # An engine that refuses a request, or is full, is not broken.
        with suppress(InvalidRequest, EngineBusy):
            await usual()
    except EngineError as error:
        # An upstream doesn't say what its model is for, and may only complete, embed or rerank.
        for other in others:
            with suppress(ModelyardError):
                await other()
                return
        detail = f"it fails every request: {error.reason}"
        raise EngineDown("The engine fails every request.", detail=detail) from error


def _requests(adapter: Adapter, info: ModelInfo) -> list[Callable[[], Awaitable[object]]]:
    embed = partial(adapter.perform, Embed([TEXT]))
    rerank = partial(adapter.perform, Rerank(TEXT, [TEXT]))
    transcribe = partial(adapter.perform, Transcribe(_silence(info)))
    if info.kind == "transcription":
        return [transcribe]
    if isinstance(adapter, ChatAdapter):
        chat = partial(_answer, adapter, Chat((Message("user", TEXT),)))
        return [chat, partial(_answer, adapter, Completion(TEXT)), embed, rerank, transcribe]
    if isinstance(adapter, PromptAdapter) and info.kind in GENERATING_KINDS:
        return [partial(_generate, adapter), embed]
    return [rerank if info.kind == "rerank" else embed]


def _silence(info: ModelInfo) -> Samples | AudioFile:
    """A second of silence, in the form that the engine takes."""
    samples, file = bytes(BYTES_PER_SECOND), io.BytesIO()
    if "samples" in info.optional_fields:
        return Samples(samples)
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(samples)
    return AudioFile(file.getvalue(), ".wav")


async def _generate(adapter: PromptAdapter) -> None:
    async with adapter.generate(Job(Prompt((TEXT,)), ONE_TOKEN)) as outputs:
        async for _ in outputs:
            pass


async def _answer(adapter: ChatAdapter, input: Chat | Completion) -> None:
    async with adapter.answer(Task(input, ONE_TOKEN)) as events:
        async for _ in events:
            pass

"""Sends a recording to an upstream, and reads what it heard."""

import mimetypes
from collections.abc import Iterator

import orjson

from modelyard_adapters.errors import EngineError
from modelyard_adapters.events import Usage
from modelyard_adapters.remote.client import Remote
from modelyard_adapters.remote.failures import PARSE_ERRORS
from modelyard_adapters.remote.transport import Form
from modelyard_adapters.speech import (
    TOKENS_PER_SECOND,
    AudioFile,
    Segment,
    Transcribe,
    Transcription,
    Word,
)
from modelyard_adapters.tasks import JSON

_MEASURES = ("temperature", "avg_logprob", "compression_ratio", "no_speech_prob")


async def transcribe(remote: Remote, call: Transcribe, fields: JSON) -> Transcription:
    """Upload the recording, with the config's `fields`, and check that it is timed as asked."""
    assert isinstance(call.audio, AudioFile)
    # OpenAI tells a file's format by its name. The rest of the name is the client's own affair.
    name = f"audio{call.audio.extension}"
    media_type = mimetypes.types_map.get(call.audio.extension, "application/octet-stream")
    form = Form(tuple(_as_text(fields | _write(call))), name, media_type, call.audio.data)
    path = "/audio/translations" if call.translate else "/audio/transcriptions"
    reply = await remote.upload(path, form)
    try:
        transcription = _read(reply)
    except PARSE_ERRORS as error:
        raise EngineError("The engine's reply is no transcription.", detail=repr(error)) from None
    for wanted, given, what in (
        (call.segments, transcription.segments, "segments"),
        (call.words, transcription.words, "words"),
    ):
        if wanted and not given and any(map(str.isalnum, transcription.text)):
            raise EngineError(f"This model's upstream did not time the {what}.")
    return transcription


def _write(call: Transcribe) -> JSON:
    """Not every model has `verbose_json`, so it is asked for only when times are needed."""
    fields = {
        "response_format": "verbose_json" if call.segments or call.words else "json",
        "language": call.language,
        "prompt": call.prompt,
        "temperature": call.temperature,
        "timestamp_granularities": call.words and ["segment", "word"],
    }
    return {name: value for name, value in fields.items() if value}


def _as_text(fields: JSON) -> Iterator[tuple[str, str]]:
    """A list is one field for each item, as OpenAI's SDKs write it."""
    for name, value in fields.items():
        is_list = isinstance(value, list)
        for item in value if is_list else [value]:
            text = item if isinstance(item, str) else orjson.dumps(item).decode()
            if item is not None:
                yield f"{name}[]" if is_list else name, text


def _read(reply: JSON) -> Transcription:
    usage, entries = reply.get("usage") or {}, reply.get("segments") or ()
    segments = tuple(map(_read_segment, entries))
    # OpenAI lists the words beside the segments, and whisper.cpp inside them.
    words = reply.get("words") or [word for entry in entries for word in entry.get("words") or ()]
    seconds = float(reply.get("duration") or usage.get("seconds") or 0)  # vLLM's is a string
    return Transcription(
        reply["text"].strip(),
        seconds,
        str(reply.get("language") or "") or None,
        segments,
        tuple(Word(w["word"].strip(), float(w["start"]), float(w["end"])) for w in words),
        Usage(
            int(usage.get("input_tokens") or round(seconds * TOKENS_PER_SECOND)),
            completion_tokens=int(
                usage.get("output_tokens") or sum(len(segment.tokens) for segment in segments)
            ),
        ),
    )


def _read_segment(entry: JSON) -> Segment:
    return Segment(
        str(entry["text"]),
        float(entry["start"]),
        float(entry["end"]),
        tuple(map(int, entry.get("tokens") or ())),
        int(entry.get("seek") or 0),
        **{name: float(entry.get(name) or 0) for name in _MEASURES},
    )

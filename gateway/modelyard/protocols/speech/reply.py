"""A transcription in each of its formats."""

import html
import math
from dataclasses import fields

from modelyard.protocols.speech.request import SpeechBody
from modelyard_adapters.speech import Segment, Transcription
from modelyard_adapters.tasks import JSON

MEDIA_TYPES = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}
_SEGMENT_FIELDS = tuple(field.name for field in fields(Segment))


def write(body: SpeechBody, heard: Transcription) -> JSON | str:
    match body.response_format:
        case "json":
            return {"text": heard.text} | _usage(heard)
        case "verbose_json":
            return _verbose(body, heard)
        case "text":
            return f"{heard.text}\n" if heard.text else ""
        case "srt":
            return "".join(
                f"{number}\n{_times(segment, ',')}\n{_line(segment).replace('-->', '->')}\n\n"
                for number, segment in enumerate(_spoken(heard), 1)
            )
        case "vtt":
            return "WEBVTT\n\n" + "".join(
                f"{_times(segment, '.')}\n{html.escape(_line(segment), quote=False)}\n\n"
                for segment in _spoken(heard)
            )


def delta_event(text: str) -> JSON:
    return {"type": "transcript.text.delta", "delta": text}


def done_event(heard: Transcription) -> JSON:
    read, written = heard.usage.prompt_tokens, heard.usage.completion_tokens
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    return {"type": "transcript.text.done", "text": heard.text, "usage": {"type": "tokens"} | usage}


def _verbose(body: SpeechBody, heard: Transcription) -> JSON:
    reply = {
        "task": "translate" if body.translate else "transcribe",
        "language": "english" if body.translate else heard.language or body.language or "unknown",
        "duration": round(heard.seconds, 3),
        "text": heard.text,
        "segments": [
            {"id": index} | {name: getattr(segment, name) for name in _SEGMENT_FIELDS}
            for index, segment in enumerate(heard.segments)
        ],
    }
    if "word" in body.timestamp_granularities:
        reply["words"] = [{"word": w.text, "start": w.start, "end": w.end} for w in heard.words]
    return reply | _usage(heard)


def _usage(heard: Transcription) -> JSON:
    """The recording's length as usage, or nothing if an upstream has not told it."""
    seconds = math.ceil(heard.seconds)
    return {"usage": {"type": "duration", "seconds": seconds}} if seconds else {}


def _spoken(heard: Transcription) -> list[Segment]:
    return [segment for segment in heard.segments if segment.text.strip()]


def _line(segment: Segment) -> str:
    """A segment's text on one line, since a blank line would end its cue."""
    return " ".join(segment.text.split())


def _times(segment: Segment, point: str) -> str:
    return f"{_clock(segment.start, point)} --> {_clock(segment.end, point)}"


def _clock(time: float, point: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{milliseconds:03}"

"""The fields of a request to transcribe or translate."""

import re
from typing import Annotated, Literal

import orjson
from pydantic import BeforeValidator, Field, InstanceOf

from modelyard.protocols.base import Wire, decode, refuse_fields
from modelyard.protocols.speech.form import Upload
from modelyard_adapters.errors import InvalidRequest, Unsupported
from modelyard_adapters.speech import AudioFile, Transcribe
from modelyard_adapters.tasks import JSON

Format = Literal["json", "text", "verbose_json", "srt", "vtt"]
UNTIMED_FORMATS = ("json", "text")
_NO_SPEAKERS = "speakers are not told apart"
_REFUSED = {
    "chunking_strategy": "only `auto` is taken",
    "include": "there are no logprobs; verbose_json has each segment's avg_logprob",
    "keywords": "put them in `prompt`",
    "known_speaker_names": _NO_SPEAKERS,
    "known_speaker_references": _NO_SPEAKERS,
    "languages": "give one `language`, or none to have it detected",
}


class SpeechBody(Wire):
    file: InstanceOf[Upload]
    model: str | None = None
    language: Annotated[str, Field(max_length=64)] | None = None
    prompt: str = ""
    response_format: Format = "json"
    temperature: Annotated[float, Field(ge=0, le=1)] = 0
    timestamp_granularities: Annotated[
        list[Literal["segment", "word"]],
        Field(fail_fast=True),
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    ] = Field(default_factory=list)
    stream: bool = False
    translate: bool

    def call(self) -> Transcribe:
        extension = re.search(r"\.[a-z0-9]{1,8}\Z", self.file.name.lower())
        return Transcribe(
            AudioFile(self.file.data, extension[0] if extension else ""),
            translate=self.translate,
            language=None if self.language == "auto" else self.language,
            prompt=self.prompt,
            temperature=self.temperature,
            segments=self.response_format not in UNTIMED_FORMATS,
            words="word" in self.timestamp_granularities,
        )


def decode_form(form: JSON, *, translate: bool) -> SpeechBody:
    """Validate a form. It has no null, so a field that is empty counts as left out."""
    given = {name: value for name, value in form.items() if value not in ("", [], ())}
    if given.get("chunking_strategy") == "auto":
        del given["chunking_strategy"]
    refuse_fields(given, _REFUSED)
    body = decode(SpeechBody, given | {"translate": translate})
    if not body.file.data:
        raise InvalidRequest("The file is empty.", param="file")
    if "word" in body.timestamp_granularities and body.response_format != "verbose_json":
        message = "timestamp_granularities: words need the response_format verbose_json"
        raise InvalidRequest(message, param="timestamp_granularities")
    if body.stream and body.response_format not in UNTIMED_FORMATS:
        raise Unsupported("stream", "a stream has no times, so its response_format is json or text")
    return body


def describe(form: JSON) -> bytes:
    """The form as JSON, with the file's name and size in place of the recording."""
    return orjson.dumps(
        form,
        lambda file: {"name": file.name, "bytes": len(file.data)},
        orjson.OPT_PASSTHROUGH_DATACLASS,
    )

"""The routes for speech to text."""

from functools import partial

from aiohttp import web

from modelyard.gateway import Gateway
from modelyard.protocols.base import Exchange, openai_error
from modelyard.protocols.body import HEAVY_BYTES
from modelyard.protocols.speech import reply
from modelyard.protocols.speech.form import parse_form
from modelyard.protocols.speech.request import SpeechBody, decode_form, describe
from modelyard.server.route import HttpContext, Route, json_response
from modelyard.server.streaming.events import EventStream
from modelyard.speech.pipeline import transcribe
from modelyard_adapters.errors import ModelyardError


class SpeechRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def routes(self) -> list[Route]:
        return [
            Route("POST", "/v1/audio/transcriptions", partial(self._answer, False), metered=True),
            Route("POST", "/v1/audio/translations", partial(self._answer, True), metered=True),
        ]

    async def _answer(self, translate: bool, http: HttpContext) -> web.StreamResponse:
        http.context.operation = "translation" if translate else "transcription"
        body = await self._read_form(http, translate)
        if body.stream:
            return await self._stream(body, http)
        async with http.run():
            heard = await transcribe(self._gateway, body.model, body.call(), http.context)
        written = await http.compute(partial(reply.write, body, heard))
        if isinstance(written, str):
            return web.Response(text=written, content_type=reply.MEDIA_TYPES[body.response_format])
        return json_response(written)

    async def _read_form(self, http: HttpContext, translate: bool) -> SpeechBody:
        raw, content_type = await http.body(), http.request.headers.get("Content-Type", "")
        http.is_heavy = len(raw) > HEAVY_BYTES
        form = await http.compute(partial(parse_form, raw, content_type))
        if transcript := http.context.transcript:
            transcript.body = await http.compute(partial(describe, form))
        return decode_form(form, translate=translate)

    async def _stream(self, body: SpeechBody, http: HttpContext) -> web.StreamResponse:
        http.context.streamed = True
        stream, frame = EventStream(http), Exchange.frame

        async def send(text: str) -> None:
            await stream.writer.write([frame(reply.delta_event(text))])

        heard = await stream.run(
            partial(transcribe, self._gateway, body.model, body.call(), http.context, send)
        )
        if isinstance(heard, ModelyardError):
            return stream.writer.close([frame(openai_error(heard))])
        return stream.writer.close([frame(reply.done_event(heard)), b"data: [DONE]\n\n"])

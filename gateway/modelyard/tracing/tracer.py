"""A span for each request, with children for its stages and its attempts."""

import time
from collections.abc import Mapping

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from modelyard.request import RequestContext
from modelyard.request.timeline import Attempt
from modelyard.tracing.attributes import attempt_attributes, request_attributes, span_name
from modelyard.tracing.export import Export

MAX_ATTEMPTS = 128
"""A request may have 1,024 choices, whose spans would fill the exporter's queue."""


class Tracer:
    """The observer that gives each request a trace."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._tracer = export.provider.get_tracer("modelyard")

    def open(self, context: RequestContext, headers: Mapping[str, str]) -> None:
        if not context.polled:
            context.trace = _Trace(self._tracer, context, headers)

    def observe(self, context: RequestContext) -> None:
        if isinstance(context.trace, _Trace):
            context.trace.end(context)

    async def close(self) -> None:
        await self._export.close()


class _Trace:
    """One request's spans.

    Only those whose ids go to an engine are begun on time. The others are written at the end.
    """

    def __init__(
        self, tracer: trace.Tracer, context: RequestContext, headers: Mapping[str, str]
    ) -> None:
        self._tracer = tracer
        self._propagator = TraceContextTextMapPropagator()
        self._start = time.time_ns() - round(context.elapsed * 1e9)
        # A call from Python goes on from the program's current span.
        kind, parent = SpanKind.INTERNAL, None
        if context.method:
            kind, parent = SpanKind.SERVER, self._propagator.extract(headers, Context())
        self._span = tracer.start_span(span_name(context), parent, kind, start_time=self._start)
        self._within = trace.set_span_in_context(self._span, Context())
        self._attempts: dict[int, Span] = {}
        """By the `id` of each attempt."""
        self.id = trace.format_trace_id(self._span.get_span_context().trace_id)

    def headers(self, attempt: Attempt) -> Mapping[str, str]:
        headers: dict[str, str] = {}
        span = self._span_of(attempt) or self._span
        self._propagator.inject(headers, trace.set_span_in_context(span, self._within))
        return headers

    def end(self, context: RequestContext) -> None:
        span = self._span
        if not span.is_recording():
            return
        stages, now = context.stages(), context.elapsed
        for name, stage in stages.items():
            child = self._tracer.start_span(name, self._within, start_time=self._at(stage.began))
            child.end(self._at(stage.ended))
        for attempt in context.attempts:
            if attempt_span := self._span_of(attempt):
                attempt_span.set_attributes(attempt_attributes(attempt))
                if attempt.failed:
                    attempt_span.set_status(StatusCode.ERROR)
                attempt_span.end(self._at(attempt.ended or now))
        span.update_name(span_name(context))
        span.set_attributes(request_attributes(context))
        if context.error:
            span.set_status(StatusCode.ERROR)  # with no description, since that can quote a prompt
        span.end(self._at(now))

    def _span_of(self, attempt: Attempt) -> Span | None:
        spans = self._attempts
        if id(attempt) not in spans and len(spans) < MAX_ATTEMPTS and self._span.is_recording():
            spans[id(attempt)] = self._tracer.start_span(
                "attempt", self._within, SpanKind.CLIENT, start_time=self._at(attempt.began)
            )
        return spans.get(id(attempt))

    def _at(self, seconds: float) -> int:
        return self._start + round(seconds * 1e9)

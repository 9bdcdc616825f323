"""What is kept of one request. It refers to nothing of the request's own, so its size is known."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import orjson

from modelyard.inspector.outline import Outline, make_outline
from modelyard.inspector.redaction import Redactor, note
from modelyard.protocols import body as bodies
from modelyard.request import RequestContext
from modelyard.request.events import CollectedReply
from modelyard.request.timeline import Attempt, Interval
from modelyard.request.transcript import Choice, Phase, Transcript, Try
from modelyard_adapters.tasks import JSON

HEAVY_EVENTS = 10_000
HEAVY_CHOICES = 32
_OVERHEAD_BYTES = 6000
"""More than a record's summary and its own objects take."""


@dataclass(frozen=True, slots=True)
class Record:
    """One captured request."""

    id: str
    summary: JSON
    body: bytes
    details: bytes
    """A JSON object."""
    outline: Outline | None
    started: float
    owner: tuple[str, str]
    """The key and the model."""
    session: int | None
    """A digest, since the name is the client's, and of any length."""
    prompt_tokens: int
    """This and `cached_tokens` are the first choice's, as the outline is."""
    cached_tokens: int

    @property
    def was_read(self) -> bool:
        """Whether an engine took its prompt, and so may have cached it."""
        return self.outline is not None and self.prompt_tokens > 0

    @property
    def size(self) -> int:
        outline = self.outline.size if self.outline else 0
        return len(self.body) + len(self.details) + outline + _OVERHEAD_BYTES


def is_heavy(context: RequestContext) -> bool:
    """Whether making its record may take more than a few milliseconds."""
    transcript = context.transcript or Transcript()
    events = sum(len(each.events) for choice in transcript.choices for each in choice.tries)
    return (
        bodies.is_heavy(transcript.body or b"")
        or events > HEAVY_EVENTS
        or len(transcript.choices) > HEAVY_CHOICES
        or context.usage.prompt_tokens > bodies.HEAVY_BYTES // 4
    )


def make_record(context: RequestContext, *, finished: bool) -> Record:
    """Copy a request. This may run on a thread while it goes on, so it reads each field once."""
    transcript, redactor = context.transcript or Transcript(), Redactor()
    input, prompt, usages = transcript.input, transcript.prompt, context.usages[:1]
    summary, events = _summary(context, finished), _events(context, finished)
    body = redactor.body(transcript.body or b"", is_json=context.request is not None)
    outline = make_outline(input, prompt, redactor) if input else None
    choices = [_choice(choice, redactor) for choice in transcript.choices]
    first, *others = choices or [_choice(Choice(()), redactor)]
    details = first | {"other_choices": others} | events | {"shortened": redactor.shortened}
    return Record(
        context.id,
        summary,
        body,
        bytes(memoryview(orjson.dumps(details))),  # orjson's own bytes have room to spare
        outline,
        context.started,
        (context.key, context.model),
        hash(context.conversation) if context.conversation else None,
        prompt_tokens=usages[0].prompt_tokens if usages else 0,
        cached_tokens=usages[0].cached_tokens if usages else 0,
    )


def _summary(context: RequestContext, finished: bool) -> JSON:
    usage, elapsed = context.usage, context.elapsed
    started = datetime.fromtimestamp(time.time() - (time.monotonic() - context.started), UTC)
    return {
        "id": context.id,
        "started": started.isoformat(timespec="milliseconds"),
        "route": context.route,
        "key": context.key,
        "model": context.model,
        "replica": context.replica,
        "session": note(context.conversation),
        "status": context.status,
        "outcome": context.outcome if finished else "running",
        "seconds": round(elapsed, 3),
        "prompt_tokens": usage.prompt_tokens,
        "cached_tokens": usage.cached_tokens,
        "completion_tokens": usage.completion_tokens,
    }


def _events(context: RequestContext, finished: bool) -> JSON:
    """What befell the request, and when."""
    error, stages = context.error, context.stages()
    if not (finished or context.attempts):  # A wait is counted only when it ends.
        stages["queue"] = Interval(0, context.elapsed)
    return {
        "error": error and {"message": note(error.message), "detail": note(error.detail)},
        "omissions": {kind: context.omissions.count(kind) for kind in set(context.omissions)},
        "failovers": [{"model": model, "kind": kind} for model, kind in context.failovers],
        "attempts": [_attempt(attempt, context.elapsed) for attempt in context.attempts],
        "timings": {
            f"{stage}_seconds": round(stages[stage].seconds, 4) if stage in stages else 0
            for stage in ("queue", "prefill", "decode")
        },
        "trace_id": context.trace and context.trace.id,
    }


def _attempt(attempt: Attempt, now: float) -> JSON:
    return {
        "model": attempt.model,
        "replica": attempt.replica,
        "began": round(attempt.began, 4),
        "seconds": round((attempt.ended or now) - attempt.began, 4),
        "outcome": attempt.outcome,
        "reason": note(attempt.reason),
    }


def _choice(choice: Choice, redactor: Redactor) -> JSON:
    """Its last try, with the earlier ones that were found invalid."""
    tries, written, end = list(choice.tries) or [Try(0)], [], None
    for each in reversed(tries):
        written.append(_try(each, choice.phases[each.first_phase : end], redactor))
        end = each.first_phase
    last, *discarded = written
    return last | {"discarded": discarded[::-1]}


def _try(this: Try, phases: Sequence[Phase], redactor: Redactor) -> JSON:
    finish, several = this.finish, phases if len(phases) > 1 else ()
    return {
        "output": redactor.text(phases[-1].text) if phases else None,
        "reply": _reply(this, redactor) if this.events or finish else None,
        "phases": [redactor.text("".join(phase.texts)) for phase in several],
        "repairs": finish.repairs if finish else (),
        "faults": finish.faults if finish else 0,
        "failure": note(this.failure),
    }


def _reply(this: Try, redactor: Redactor) -> JSON:
    reply = CollectedReply(this.events)
    return {
        "content": redactor.text(reply.text),
        "reasoning": redactor.text(reply.reasoning),
        "tool_calls": [
            {
                "id": note(call.id),
                "name": note(call.name),
                "arguments": redactor.text(call.arguments),
            }
            for call in reply.calls
        ],
        "finish_reason": this.finish and this.finish.reason,
    }

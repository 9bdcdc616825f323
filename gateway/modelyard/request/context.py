"""The record of what becomes of one request."""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from modelyard.request.neutral import Request
from modelyard.request.timeline import Attempt, Interval, Stage, Trace, find_stages
from modelyard.request.transcript import Transcript
from modelyard.request.turn import Turn
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.events import Usage
from modelyard_adapters.tasks import JSON

FailoverKind = Literal["replica", "stream", "fallback"]
"""To another replica before any output, to another in mid-stream, or to another model."""
OmissionKind = Literal["unknown", "attachment", "turn"]
"""A block or item of an unknown kind; one that the model can't read; a turn dropped to fit."""


@dataclass(slots=True)
class RequestContext:
    """The facts of one request, which are filled in as it runs.

    The reply reads them along the way, and the observers do at the end.
    """

    id: str = field(default_factory=lambda: f"req_{os.urandom(12).hex()}")
    started: float = field(default_factory=time.monotonic)

    # Who asked, and how.
    key: str = ""
    key_id: str = ""
    """Unlike the key's name, it is never another key's. It is empty outside the HTTP server."""
    low_priority: bool = False
    allowed: Collection[str] | None = None
    """The models that the key may use, or None for all."""
    session: str | None = None
    earlier_affinity: str | None = None
    """The `affinity` of the stored response that this request goes on from."""
    method: str | None = None
    route: str | None = None
    """The route's pattern, which unlike its path holds none of the client's text."""
    polled: bool = False
    """Whether the route is one that is asked all day, such as `/health`."""
    metered: bool = False
    """Whether the route is one that spends tokens, and so counts as usage."""
    streamed: bool = False
    """Whether the client gets each event at once, so that none can be taken back."""
    operation: str | None = None
    """What a model is asked to do, in OpenTelemetry's words, such as `chat` or `embeddings`."""
    request: Request | None = None
    """Set once a request to generate has been decoded."""
    trace: Trace | None = None
    transcript: Transcript | None = None

    # Who answered, and at what cost.
    model: str = ""
    """The config's name for the model that is answering; never the client's text."""
    context_length: int | None = None
    """The model's, if the request's history had to be fitted to it."""
    has_fallback: bool = False
    """Whether another model is next in line, should this one fail."""
    replica: int | None = None
    affinity: str | None = None
    """The name by which the replica was chosen, if there was a choice."""
    usages: list[Usage] = field(default_factory=list)
    """One for each choice, kept current, so that a broken stream is still counted."""
    choices_per_prompt: int = 1
    prompt_ids: list[int] | None = None
    turn: Turn | None = None
    """Set for a chat with one choice, whose prompt the gateway rendered."""
    queued: float = 0.0
    """Seconds spent waiting for a load or a slot."""
    first_token: float | None = None
    """Seconds from the start to the first event."""
    attempts: list[Attempt] = field(default_factory=list)
    """Those of every choice and every model, in the order in which they began."""
    failovers: list[tuple[str, FailoverKind]] = field(default_factory=list)
    """Each with the name of the model that failed."""
    retries: int = 0
    """How often a choice broke a guarantee, and was written anew."""
    call_faults: int = 0
    call_repairs: list[str] = field(default_factory=list)
    """The kind of each slip in a call that was mended."""
    omissions: list[OmissionKind] = field(default_factory=list)
    """What the client sent and the prompt does not hold."""

    # How it ended.
    ended: float | None = None
    """Set before the observers are told, so that they all see the same times."""
    finish_reasons: list[str] = field(default_factory=list)
    status: int | None = None
    error: ModelyardError | None = None
    cancelled: bool = False
    """Whether the client left before the end."""

    @property
    def elapsed(self) -> float:
        return (self.ended or time.monotonic()) - self.started

    @property
    def outcome(self) -> str:
        if self.error:
            return self.error.code
        return "cancelled" if self.cancelled else "ok"

    @property
    def conversation(self) -> str | None:
        """The client's name for its conversation, from the body or else from a header."""
        return (self.request and self.request.session) or self.session

    @property
    def routine(self) -> bool:
        """Whether it is a poll that went well, which is neither counted nor normally logged."""
        return self.polled and not self.error

    @property
    def can_fall_back(self) -> bool:
        """Whether a fallback could still take over. None can once the client has had output."""
        return self.has_fallback and not (self.streamed and self.first_token is not None)

    @property
    def usage(self) -> Usage:
        """The total of all the choices. A prompt counts once, however many choices it has."""
        if len(self.usages) == 1:
            return self.usages[0]
        prompts = self.usages[:: self.choices_per_prompt]
        return Usage(
            sum(usage.prompt_tokens for usage in prompts),
            sum(usage.cached_tokens for usage in prompts),
            sum(usage.completion_tokens for usage in self.usages),
            sum(usage.reasoning_tokens for usage in self.usages),
            sum(usage.accepted_prediction_tokens for usage in self.usages),
            sum(usage.rejected_prediction_tokens for usage in self.usages),
        )

    def assign(self, model: str, choices_per_prompt: int = 1) -> None:
        """Give the request to a model. A fallback inherits nothing from the one that failed."""
        self.model, self.choices_per_prompt = model, choices_per_prompt
        self.replica, self.usages, self.first_token, self.turn = None, [], None, None
        self.retries, self.call_faults, self.call_repairs = 0, 0, []
        self.has_fallback, self.finish_reasons = False, []
        if self.transcript:
            self.transcript.restart()

    def note_fallback(self, error: ModelyardError) -> None:
        """The model has failed, and the next is about to be tried."""
        self.failovers.append((self.model, "fallback"))
        last = self.attempts[-1] if self.attempts else None
        if not (last and last.model == self.model and last.failed):
            self.attempts.append(passed_over := Attempt(self.model, None, self.elapsed))
            passed_over.end(passed_over.began, error)

    def stages(self) -> dict[Stage, Interval]:
        return find_stages(self.attempts, self.queued, self.first_token, self.elapsed)

    def timings(self) -> JSON:
        usage, first_token = self.usage, self.first_token or 0.0
        prefill_seconds = self.stages().get("prefill", Interval(0, 0)).seconds
        prefill_tokens = usage.prompt_tokens - usage.cached_tokens
        decode_seconds = self.elapsed - first_token
        decode_tokens = usage.completion_tokens - 1
        prefill_rate = prefill_tokens / prefill_seconds if prefill_seconds > 0 else None
        decode_rate = decode_tokens / decode_seconds if decode_tokens > 0 else None
        return {
            "queue_seconds": self.queued,
            "first_token_seconds": first_token,
            "prefill_tokens_per_second": prefill_rate,
            "decode_tokens_per_second": decode_rate,
        }

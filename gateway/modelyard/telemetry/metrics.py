"""Prometheus metrics. Label values come from the config and the code, never from a client."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice, product
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from modelyard.config import Config, Limits
from modelyard.output.spans import Repair
from modelyard.request.context import FailoverKind, OmissionKind, RequestContext
from modelyard.telemetry.gauges import StatusGauges
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.tasks import JSON

WAITS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
TOKEN_TIMES = (0.0025, 0.005, 0.01, 0.015, 0.025, 0.04, 0.06, 0.1, 0.15, 0.25, 0.5, 1)
MAX_EXPECTED_USERS = 100
"""How many pairs of a model and a key start at zero. Thousands would slow each scrape."""


class Metrics(Collector):
    """All of one gateway's metrics, in a registry of their own."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"modelyard_{name}", meaning, labels, registry=registry)

        def timer(name: str, meaning: str, buckets: tuple[float, ...] = WAITS) -> Histogram:
            name = f"modelyard_{name}_seconds"
            return Histogram(name, meaning, ["model"], registry=registry, buckets=buckets)

        self.requests = counter("requests", "Requests that have ended.", "model", "outcome")
        self.tokens = counter("tokens", "Tokens in, cached and out.", "model", "key", "kind")
        self.first_token = timer("time_to_first_token", "From arrival to the first output.")
        self.per_token = timer("time_per_token", "A reply's mean, after the first.", TOKEN_TIMES)
        self.duration = timer("request_duration", "From arrival to the end.")
        self.queue_wait = timer("queue_wait", "Time spent waiting for a load or a slot.")
        self.failovers = counter("failovers", "Moves to another replica or model.", "model", "kind")
        self.loads = counter("loads", "Attempts to load or readmit a replica.", "model", "outcome")
        self.unloads = counter("unloads", "Models unloaded.", "model", "reason")
        self.refusals = counter("refusals", "Requests refused by a key's limits.", "key", "limit")
        self.retries = counter("output_retries", "Invalid replies written anew.", "model")
        self.call_faults = counter("tool_call_faults", "Tool calls written badly.", "model")
        self.repairs = counter("tool_call_repairs", "Slips in calls, mended.", "model", "kind")
        self.omissions = counter("omissions", "Input left out of prompts.", "model", "kind")
        self.read_ahead = counter("read_ahead_tokens", "Read ahead, and used.", "model", "kind")
        self.reloads = counter("config_reloads", "Attempts to reload the config.", "outcome")
        self.log_drops = counter("log_lines_dropped", "Log lines that could not be written.")
        self.redis_up = Gauge(
            "modelyard_redis_up", "0 while limits are local.", ["use"], registry=registry
        )
        self.database_up = Gauge(
            "modelyard_database_up", "0 while reads or writes fail.", ["use"], registry=registry
        )
        self.usage_waiting = Gauge(
            "modelyard_usage_waiting_requests", "Not yet in the database.", registry=registry
        )
        self.usage_drops = counter("usage_dropped_requests", "Left out of the usage history.")
        self.stored_responses = counter("stored_responses", "Responses to be stored.", "outcome")

    def expect(self, config: Config) -> None:
        """Start every series at zero: Prometheus's rate() can't see a series' first value."""
        models = list(config.models)
        _start(self.requests, ["", *models], ["ok", "cancelled", *_codes(ModelyardError)])
        for timer in (self.first_token, self.per_token, self.duration, self.queue_wait):
            _start(timer, models)
        _start(self.failovers, models, get_args(FailoverKind))
        _start(self.loads, models, ["ok", "failed"])
        _start(self.unloads, models, ["idle", "memory", "admin", "removed"])
        _start(self.retries, models)
        _start(self.call_faults, models)
        _start(self.repairs, models, get_args(Repair))
        _start(self.omissions, models, get_args(OmissionKind))
        _start(self.read_ahead, models, ["read", "used"])
        _start(self.stored_responses, ["stored", "too_large", "failed", "evicted"])
        _start(self.reloads, ["ok", "failed"])
        _start(self.refusals, [key.name for key in config.keys if key.limits], Limits.model_fields)
        for model, key in islice(_users(config), MAX_EXPECTED_USERS):
            _start(self.tokens, [model], [key], ["in", "cached", "out"])

    def record(self, context: RequestContext) -> None:
        """The observer that counts a finished request."""
        if context.routine:
            return
        self.requests.labels(context.model, context.outcome).inc()
        if context.model:
            self._record_work(context)
            self._record_times(context)

    def watch(self, status: Callable[[], JSON]) -> None:
        self._registry.register(StatusGauges(status))

    def collect(self) -> Iterator[Metric]:
        """The metrics less their `_created` series. The library's own switch is process-wide."""
        for family in self._registry.collect():
            family.samples = [s for s in family.samples if not s.name.endswith("_created")]
            yield family

    def render(self) -> bytes:
        return generate_latest(self)

    def _record_work(self, context: RequestContext) -> None:
        model, key, usage = context.model, context.key, context.usage
        self.tokens.labels(model, key, "in").inc(usage.prompt_tokens)
        self.tokens.labels(model, key, "cached").inc(usage.cached_tokens)
        self.tokens.labels(model, key, "out").inc(usage.completion_tokens)
        for failed_model, kind in context.failovers:
            self.failovers.labels(failed_model, kind).inc()
        if context.retries:
            self.retries.labels(model).inc(context.retries)
        if context.call_faults:
            self.call_faults.labels(model).inc(context.call_faults)
        for repair in context.call_repairs:
            self.repairs.labels(model, repair).inc()
        for omission in context.omissions:
            self.omissions.labels(model, omission).inc()

    def _record_times(self, context: RequestContext) -> None:
        model, elapsed = context.model, context.elapsed
        self.duration.labels(model).observe(elapsed)
        self.queue_wait.labels(model).observe(context.queued)
        if context.first_token is None:
            return
        self.first_token.labels(model).observe(context.first_token)
        tokens_per_choice = context.usage.completion_tokens / max(len(context.usages), 1)
        if tokens_per_choice >= 2:
            decoding = elapsed - context.first_token
            self.per_token.labels(model).observe(decoding / (tokens_per_choice - 1))


def _start(metric: Counter | Histogram, *label_values: Iterable[str]) -> None:
    for values in product(*label_values):
        metric.labels(*values)


def _users(config: Config) -> Iterator[tuple[str, str]]:
    """Each model with each key that may use it."""
    if not config.keys:
        yield from product(config.models, ["anonymous"])
    for key, (name, model) in product(config.keys, config.models.items()):
        if key.models is None or {name, *model.aliases}.intersection(key.models):
            yield name, key.name


def _codes(error: type[ModelyardError]) -> Iterator[str]:
    yield error.code
    for kind in error.__subclasses__():
        yield from _codes(kind)

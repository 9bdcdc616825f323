"""An upstream's chunks, as events."""

from collections.abc import AsyncGenerator, Iterator

from modelyard_adapters.events import Event, Finish, Logprob, Reasoning, Text, Usage
from modelyard_adapters.openai.calls import Calls
from modelyard_adapters.remote.client import Events
from modelyard_adapters.remote.failures import broke_off, malformed, parsing_reply
from modelyard_adapters.remote.sampling import read_logprob, unscored_drafts
from modelyard_adapters.tasks import JSON


async def read_reply(chunks: Events, logprobs: int | None, uncapped: bool) -> AsyncGenerator[Event]:
    """A reply's events. `uncapped` means that only the context can cut the reply short.

    A read that brings no event, such as a ping, gives `Text("")` as a sign of life.
    """
    reply = _Reply(logprobs)
    quiet = True
    with parsing_reply():
        async for chunk in chunks:
            for event in reply.feed(chunk):
                quiet = False
                yield event
            if chunks.caught_up:
                if quiet:
                    yield Text("")
                quiet = True
        for event in reply.finish(uncapped):
            yield event


class _Reply:
    """Reads one stream's chunks in turn."""

    def __init__(self, alternatives: int | None) -> None:
        self._alternatives = alternatives
        self._calls = Calls()
        self._held: list[Text | Reasoning] = []
        """Text that came after a call began. It waits, since the call's arguments may go on."""
        self._counted = Usage()
        """The usage to give if the upstream reports none: one token for each chunk."""
        self._usage: JSON = {}
        self._final_choice: JSON | None = None
        self._unscored = 0
        """How many chunks of text lacked the log probabilities that were asked for."""

    def feed(self, chunk: JSON) -> Iterator[Event]:
        self._usage = chunk.get("usage") or self._usage
        # Text before a call may lack them once. A draft that llama-server accepts is two or more.
        if self._unscored > 1 and (chunk.get("timings") or {}).get("draft_n_accepted"):
            raise unscored_drafts()
        if not chunk.get("choices"):
            return
        choice = chunk["choices"][0]
        delta = choice.get("delta") or {}
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        text = choice.get("text") or delta.get("content") or delta.get("refusal")
        calls = delta.get("tool_calls") or ()
        if reasoning or text or calls:
            self._counted.completion_tokens += 1
        if reasoning:
            self._counted.reasoning_tokens += 1
            yield from self._emit(Reasoning(reasoning))
        if text:
            yield from self._emit(Text(text, self._read_logprobs(choice.get("logprobs"))))
        for call in calls:
            yield from self._calls.feed(call)
        if choice.get("finish_reason"):
            self._final_choice = choice

    def finish(self, uncapped: bool) -> Iterator[Event]:
        """The last events, once the stream has ended."""
        # `[DONE]` alone proves nothing: proxies send it after their own upstream has died.
        if self._final_choice is None:
            raise broke_off()
        finish_reason = self._final_choice["finish_reason"]
        if finish_reason in ("abort", "error", "insufficient_system_resource"):
            raise broke_off(f"the finish reason was {finish_reason}")
        end = Finish("stop", self._read_usage())
        if finish_reason in ("length", "max_tokens", "model_length"):
            end.reason, end.truncated = "length", uncapped
        elif finish_reason == "content_filter":
            end.reason = "content_filter"
        yield from self._calls.finish(cut_short=end.reason != "stop")
        if any(event.text.strip() for event in self._held):
            yield from self._held
        if end.reason == "stop" and self._calls.started:
            end.reason = "tool_calls"
        matched = self._final_choice.get("stop_reason") or self._final_choice.get("matched_stop")
        end.stop = matched if isinstance(matched, str) else None
        end.faults = self._calls.faults
        yield end

    def _emit(self, event: Text | Reasoning) -> Iterator[Event]:
        if not isinstance(event.text, str):
            raise malformed("content that is no text")
        if self._calls.started:
            self._held.append(event)
        else:
            yield event

    def _read_logprobs(self, logprobs: JSON | None) -> tuple[Logprob, ...]:
        if self._alternatives is None:
            return ()
        if not logprobs:
            self._unscored += 1
            return ()
        if "tokens" not in logprobs:
            return tuple(read_logprob(e, self._alternatives) for e in logprobs.get("content") or ())
        tops = logprobs.get("top_logprobs") or [None] * len(logprobs["tokens"])
        return tuple(
            Logprob(token.encode(), logprob, _rank(top or {})[: self._alternatives])
            for token, logprob, top in zip(
                logprobs["tokens"], logprobs["token_logprobs"], tops, strict=True
            )
        )

    def _read_usage(self) -> Usage:
        usage, counted = self._usage, self._counted
        prompt = usage.get("prompt_tokens_details") or {}
        completion = usage.get("completion_tokens_details") or usage  # SGLang doesn't nest it
        return Usage(
            _count(usage, "prompt_tokens"),
            _count(prompt, "cached_tokens"),
            _count(usage, "completion_tokens") or counted.completion_tokens,
            _count(completion, "reasoning_tokens") or counted.reasoning_tokens,
        )


def _count(usage: JSON, name: str) -> int:
    """Some upstreams write an unknown count as -1, which is huge if it has lost its sign."""
    count = int(usage.get(name) or 0)
    return count if 0 <= count < 2**31 else 0


def _rank(top: dict[str, float]) -> tuple[Logprob, ...]:
    likeliest = sorted(top.items(), key=lambda item: -item[1])
    return tuple(Logprob(token.encode(), logprob) for token, logprob in likeliest)

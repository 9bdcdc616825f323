"""What an adapter is. `tests/adapters/test_contract.py` holds every adapter to these rules:

1. Generation is an async context manager. Leaving it cancels the work and frees the slot.
2. A stream has exactly one end. One that just stops raises `EngineDown`.
3. The adapter tokenizes, adds BOS at most once, and yields whole characters.
4. Only the errors of `modelyard_adapters.errors` leave an adapter.
5. What an engine can't do raises `Unsupported`; no field is dropped in silence.
6. Nothing blocks the event loop, and heavy imports wait for `load`.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Literal, cast

from modelyard_adapters.calls import Call, Embed, Kind, R
from modelyard_adapters.calls import Embeddings as Embeddings
from modelyard_adapters.events import Event, Logprob
from modelyard_adapters.fitting import embed_with_tokenizer, embed_without_tokenizer
from modelyard_adapters.tasks import JSON, Image, Role, Sampling, Task


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """What loading discovers. The config can override it."""

    slots: int
    """How many requests the engine runs at once."""
    context_length: int | None = None
    kind: Kind = "text"
    templates: Mapping[str, str] = field(default_factory=dict)
    """Jinja chat templates by name: `default`, and for a few models `tool_use`."""
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    """The template's variables: `bos_token`, `eos_token` and the like."""
    image_marker: str | None = None
    """Text that stands for an image in a prompt. None if the template writes that itself."""
    optional_fields: frozenset[str] = frozenset()
    """The names of the optional fields, such as `Job.resume`, that this adapter honours."""
    cache_tokens: int | None = field(default=None, compare=False)
    """How many tokens its prefix cache has room for, if it knows. It varies from load to load."""
    caches_by_slot: bool = False
    """Whether each slot caches one prompt, which the next job that is given the slot replaces."""
    advice: str = field(default="", compare=False)
    """A better way to configure this model, which `modelyard check` prints."""
    context_is_estimate: bool = False
    """Whether `context_length` may be too low, as in a proxy's list, so the config may raise it."""


@dataclass(frozen=True, slots=True)
class ModelCard:
    """What can be told of a model without loading it. What isn't known is left out."""

    expected: ModelInfo | None = None
    """The kind, context length and templates that `load` is expected to find."""
    format: str = ""
    """That of its weights, such as `gguf`."""
    architecture: str = ""
    size: int | None = None
    """The bytes of its weights' files."""
    parameters: int | None = None
    quantization: str = ""
    embedding_length: int | None = None
    fills_in: bool = False
    """Whether it takes a `Job.suffix`."""


@dataclass(frozen=True, slots=True)
class Verbatim:
    """People's text that spells a control token, and must be tokenized as plain text."""

    text: str


Segment = str | Verbatim | int
"""Text in which control tokens count, text in which they don't, or a token id."""


@dataclass(frozen=True, slots=True)
class Prompt:
    """A model's input: text and token ids, and any images.

    BOS is added, if the model wants one, unless the prompt starts with it or with an id.
    """

    segments: tuple[Segment, ...]
    images: tuple[Image, ...] = ()
    checkpoints: tuple[int, ...] = ()
    """A hint: where later prompts are likely to part from this one, in ascending order.

    Each counts the characters of the segments before it. An engine whose state can't be rewound
    saves it at these places.
    """
    delimiters: tuple[tuple[Role, str], ...] = ()
    """A hint, for an engine that finds its own checkpoints: the text that opens a role's turn.

    Where several match, the first counts.
    """

    @property
    def text(self) -> str:
        """The characters that `checkpoints` count. Token ids have none."""
        texts = (segment for segment in self.segments if not isinstance(segment, int))
        return "".join(text if isinstance(text, str) else text.text for text in texts)


@dataclass(frozen=True, slots=True)
class Job:
    """One run of an engine: its prompt, and how its output is sampled and constrained."""

    prompt: Prompt
    sampling: Sampling = Sampling()
    schema: JSON | None = None
    """What the output must match. It has only local `$ref`s, and no look-around or `format`."""
    begun: str = ""
    """The prompt's last text, already written under `schema` or `pattern`, to go on from."""
    markers: Collection[str] = ()
    """Control tokens that the output spells out, even as its last token. Others are hidden."""
    suffix: str | None = None
    """Fill in between the prompt and this."""
    score_prompt: bool = False
    """Give the prompt's log probabilities in `Start`."""
    resume: tuple[int, ...] = ()
    """Optional. The `ids` of all the pieces that this same job gave before its engine was lost.

    The output goes on after them, as if unbroken. They are not sent again, and they count towards
    `max_tokens`, `min_tokens` and the schema.
    """
    pattern: str | None = None
    """Optional. A regular expression that the whole output must match, in place of a `schema`.

    It has only literals, classes of ranges, groups, alternatives and greedy repeats.
    """
    prediction: str = ""
    """A hint: text that the output is expected to repeat in large part."""


@dataclass(slots=True)
class Start:
    """The first output. It comes before any piece, since the gateway may leave at any piece."""

    prompt_tokens: int
    cached_tokens: int = 0
    prompt_logprobs: tuple[Logprob, ...] = ()


@dataclass(slots=True)
class Piece:
    """More text. The pieces' `tokens` add up to all that was generated, the end token too."""

    text: str
    tokens: int = 1
    logprobs: tuple[Logprob, ...] = ()
    ids: tuple[int, ...] = ()
    """Its tokens, from an adapter that honours `Job.resume`."""


@dataclass(slots=True)
class End:
    """The last output, which says why the engine stopped."""

    reason: Literal["stop", "length"]
    truncated: bool = False
    """Whether it was the context that ran out, not `max_tokens`."""
    accepted_prediction_tokens: int = 0
    """How many tokens were drafted from `Job.prediction`, and kept."""
    rejected_prediction_tokens: int = 0
    cached_tokens: int = field(default=0, compare=False)
    """What `Start` could not say, from an engine that tells it only at the end."""


Output = Start | Piece | End


class Adapter(ABC):
    """One replica of one model. Making one does no work; it can be loaded again after `close`."""

    flush_seconds: float = 0
    """How long `close` may spend on saving state. A shutdown waits that much longer for it."""

    @abstractmethod
    async def load(self) -> ModelInfo:
        """Get ready to serve, or raise `EngineDown` with the reason as its `detail`."""

    @abstractmethod
    async def close(self) -> None:
        """Give back all that `load` took. Safe at any time, also after a failed load."""

    async def probe(self) -> Mapping[str, float]:
        """The loaded engine's statistics, or `EngineDown` if it is not well."""
        return {}

    async def weigh(self) -> int:
        """About how many bytes of this machine's memory `load` will take."""
        return 0

    async def read_card(self) -> ModelCard:
        """Describe the model without loading or downloading its weights.

        A local adapter is asked whether it is loaded or not.
        """
        return ModelCard()

    def limit_memory(self, size: int | None) -> None:  # noqa: B027
        """A hint, for an engine that sizes itself as it loads: what `memory_budget` allows it.

        It is told the whole budget before `weigh`, and before `load`, what the others leave of it.
        """

    async def make_room(self, size: int) -> None:  # noqa: B027
        """Shrink the loaded engine's caches, if it can, until this many bytes are free."""

    async def perform(self, call: Call[R]) -> R:
        """The result of a call. An override passes the kinds that it doesn't take on to this."""
        if isinstance(call, Embed):
            return cast(R, await embed_without_tokenizer(call, self.embed))
        raise call.refusal()

    async def embed(self, inputs: Sequence[str | tuple[int, ...]]) -> Embeddings:
        """All that an adapter needs to override if embedding is the only call that it takes."""
        raise Embed.refusal()


class PromptAdapter(Adapter):
    """An engine that turns a prompt into text."""

    @abstractmethod
    def generate(self, job: Job) -> AbstractAsyncContextManager[AsyncIterator[Output]]:
        """Stream one `Start`, any number of pieces, and one `End`.

        `Piece("", 0)` may come at any time, as a sign of life.
        """

    @abstractmethod
    async def tokenize(self, prompt: Prompt) -> list[int]:
        """The ids that `generate` would give the model."""

    @abstractmethod
    async def detokenize(self, ids: Sequence[int]) -> str:
        """The text of these ids, control tokens included."""

    @abstractmethod
    async def find_controls(self, text: str) -> Collection[str]:
        """The control tokens that `text` spells. It sees every chat, so it has to be cheap."""

    async def perform(self, call: Call[R]) -> R:
        if isinstance(call, Embed):
            embeddings = embed_with_tokenizer(
                call, self.embed, lambda text: self.tokenize(Prompt((text,)))
            )
            return cast(R, await embeddings)
        return await super().perform(call)


class ChatAdapter(Adapter):
    """An upstream that renders its own prompts and parses its own output."""

    @abstractmethod
    def answer(self, task: Task) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        """The reply's events, ending in one `Finish`. `Text("")` is a sign of life, at any time."""

"""Refusals of a chat that a smaller request gets past, and what is remembered of them."""

import re
from collections import deque
from dataclasses import dataclass, field, replace

from modelyard_adapters.errors import ContextExceeded, ModelyardError, Unsupported
from modelyard_adapters.openai.history import count_images, limit_images, with_user_turn
from modelyard_adapters.tasks import Chat, Task

REMEMBERED_EFFORTS = 16

# No upstream has a code for these, and some send them with a status of 404 or 500.
_EFFORT = re.compile(
    r"effort|(?:reasoning|think|thinking) (?:value|level)|support (?:thinking|reasoning)", re.I
)
_IMAGE_LIMIT = re.compile(r"at most (\d+) image|image count \d+ exceeds limit (\d+)", re.I)
_NO_IMAGES = re.compile(
    r"not a multi-?modal|only supports? text|missing data required for image"
    r"|(?:not|n't|no endpoints found that) support (?:image|vision|multi-?modal)"
    r"|(?:images?|image_url|vision|multi-?modal)(?: inputs?| content)? (?:is|are) not supported"
    r"|image_url is only supported|unknown variant .image_url|content.? must be a string",
    re.I,
)
_NO_USER_TURN = re.compile(r"no user (?:query|message)", re.I)
_ROOM = re.compile(r"context length is (\d+) tokens.* (\d+) tokens from the input", re.S)


@dataclass(slots=True)
class Refused:
    """What an upstream is known to refuse."""

    efforts: deque[str] = field(default_factory=lambda: deque(maxlen=REMEMBERED_EFFORTS))
    max_images: int | None = None


class Attempt:
    """A task as it is next to be sent: less what the upstream has refused, now or before."""

    def __init__(self, task: Task, refused: Refused, longest_completion: int | None) -> None:
        """`longest_completion` is for an upstream that would end one after 16 tokens by default."""
        self.task = task
        self.uncapped = False
        """Whether `max_tokens` was lifted, so that only the context can cut the reply short."""
        self._refused = refused
        self._dropped_effort: str | None = None
        self._max_images: int | None = None
        if isinstance(chat := task.input, Chat):
            if chat.reasoning_effort in refused.efforts:
                chat = replace(chat, reasoning_effort=None)
            if refused.max_images is not None:
                chat = replace(chat, messages=limit_images(chat.messages, refused.max_images))
            self.task = replace(task, input=chat)
        elif longest_completion:
            asked = task.sampling.max_tokens
            if asked is None or asked > longest_completion:
                self._uncap(longest_completion)

    def concede(self, error: ModelyardError) -> bool:
        """Give up what this error refuses. False if there is nothing, and so no point in a retry.

        Each concession removes its own cause, so the retries come to an end.
        """
        chat = self.task.input
        if error.code == ContextExceeded.code:
            return self._lift_max_tokens(error)
        if error.retryable or not isinstance(chat, Chat):
            return False
        words = f"{error.param} {error.reason}"
        limit = _read_image_limit(words)
        if limit is not None and count_images(chat.messages) > limit:
            chat = self._leave_out_images(chat, limit)
        elif chat.reasoning_effort and _EFFORT.search(words):
            self._dropped_effort = chat.reasoning_effort
            chat = replace(chat, reasoning_effort=None)
        elif _NO_USER_TURN.search(words):
            chat = replace(chat, messages=with_user_turn(chat.messages))
        if chat == self.task.input:
            return False
        self.task = replace(self.task, input=chat)
        return True

    def note_success(self) -> None:
        """Remember the concessions. Only a reply proves that they were what the upstream meant."""
        if self._dropped_effort and self._dropped_effort not in self._refused.efforts:
            self._refused.efforts.append(self._dropped_effort)
        if self._max_images is not None:
            self._refused.max_images = self._max_images

    def _lift_max_tokens(self, error: ModelyardError) -> bool:
        """Let the reply fill the context, if the error is that its `max_tokens` doesn't fit."""
        sampling = self.task.sampling
        if str(sampling.max_tokens) not in re.findall(r"\d+", error.message):
            return False
        room = None
        if not isinstance(self.task.input, Chat):  # With no limit, a completion would get 16.
            sizes = _ROOM.search(error.message)
            room = int(sizes[1]) - int(sizes[2]) if sizes else 0
            if not 0 < room < (sampling.max_tokens or 0):
                return False
        self._uncap(room)
        return True

    def _uncap(self, max_tokens: int | None) -> None:
        self.task = replace(self.task, sampling=replace(self.task.sampling, max_tokens=max_tokens))
        self.uncapped = True

    def _leave_out_images(self, chat: Chat, limit: int) -> Chat:
        messages = limit_images(chat.messages, limit)
        if count_images(messages) > limit:
            takes = f"at most {limit} in a request" if limit else "no images"
            raise Unsupported("image_url", f"this model's upstream takes {takes}")
        self._max_images = limit
        return replace(chat, messages=messages)


def _read_image_limit(words: str) -> int | None:
    """How many images an upstream takes, if that is what its refusal is about."""
    if match := _IMAGE_LIMIT.search(words):
        return int(match[1] or match[2])
    return 0 if _NO_IMAGES.search(words) else None

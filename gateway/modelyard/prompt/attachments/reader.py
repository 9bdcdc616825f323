"""Turn a chat's attachments into what one model reads: text, checked images, and notes.

A client repeats its whole history in each request, so to refuse one attachment there would end the
session. Only those that the user has just sent are refused, since the user can send others.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from modelyard.prompt.attachments.files import FileLoader, FileReader
from modelyard.prompt.attachments.image_decoder import ImageDecoder
from modelyard.prompt.attachments.images import ImageLoader
from modelyard.request.parts import (
    Attachment,
    BadAttachment,
    File,
    RequestFull,
    Unreadable,
    describe_file,
    parts_of,
)
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.messages import find_just_sent, forwards_result, join, join_parts
from modelyard_adapters.tasks import Chat, Image, Message

_UNSEEN = "can't be seen, since this model reads text alone, not images"
_CROWDED_OUT = "had to make room for later ones"

A = TypeVar("A", bound=Attachment)


class AttachmentReader:
    """Reads the attachments of all of a gateway's requests, which share its threads and cache."""

    def __init__(self) -> None:
        self._files = FileReader()
        self._images = ImageDecoder()

    async def read(
        self, chat: Chat, *, sees: bool, image_hosts: Collection[str]
    ) -> tuple[Chat, int]:
        """The chat with only text and checked images, and how many attachments became notes."""
        if not any(map(_has_attachments, chat.messages)):
            return chat, 0
        entries = _Entries(chat.messages)
        for entry in entries.unreadable:
            entry.leave_out(entry.part.problem)
        if sees:
            await _load(entries.images, ImageLoader(image_hosts, self._images).load)
        else:
            for image in entries.images:
                image.leave_out(_UNSEEN)
        await _load(entries.files, FileLoader(self._files).load)
        return replace(chat, messages=entries.messages()), entries.count_notes()


@dataclass(slots=True)
class _Entry(Generic[A]):
    """One attachment, and what stands for it in the prompt."""

    part: A
    number: int
    """Its place among the request's attachments of its kind, from 1."""
    just_sent: bool
    content: str | Image = ""
    is_note: bool = False

    def leave_out(self, problem: str) -> None:
        """Put a note in its place, or refuse the request if the user has just sent it.

        A note has no number, so that it stays the same when a client drops earlier turns.
        """
        part: Attachment = self.part
        if isinstance(part, Unreadable):
            subject, field = part.subject, part.field
            refusal = f"{field}: {subject} {problem}."
        elif isinstance(part, File):
            subject, field = describe_file(part.name), "messages"
            refusal = f"{subject} {problem}." if part.name else f"File {self.number} {problem}."
        else:
            subject, field = "An image", "messages"
            refusal = f"Image {self.number} {problem}."
        if self.just_sent and field:
            raise InvalidRequest(refusal, param=field) from None
        self.content, self.is_note = f"[{subject} was left out: it {problem}.]", True


class _Entries:
    """A chat's attachments by kind, oldest first, and the messages that they go back into."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self.images: list[_Entry[Image]] = []
        self.files: list[_Entry[File]] = []
        self.unreadable: list[_Entry[Unreadable]] = []
        self._messages = messages
        self._parts: dict[int, list[str | _AnyEntry]] = {}
        just_sent = find_just_sent(messages)
        for index, message in enumerate(messages):
            if _has_attachments(message):
                self._parts[index] = [
                    part if isinstance(part, str) else self._add(part, index == just_sent)
                    for part in parts_of(message)
                ]

    def messages(self) -> tuple[Message, ...]:
        messages = list(self._messages)
        forwarded = []
        for index, parts in self._parts.items():
            old = messages[index]
            content = join_parts(part if isinstance(part, str) else part.content for part in parts)
            messages[index] = Message(
                old.role, content, old.reasoning, old.calls, old.call_id, old.name
            )
            if isinstance(content, str) and forwards_result(self._messages, index):
                forwarded.append(index)
        # As a user's turn, it would make some templates drop the tool loop's reasoning.
        for index in reversed(forwarded):
            text, result = messages.pop(index).content, messages[index - 1]
            messages[index - 1] = replace(result, content=join([result.content, text]))
        return tuple(messages)

    def count_notes(self) -> int:
        entries: list[_AnyEntry] = [*self.images, *self.files, *self.unreadable]
        return sum(entry.is_note for entry in entries)

    def _add(self, part: Attachment, just_sent: bool) -> "_AnyEntry":
        if isinstance(part, Image):
            return _append(self.images, part, just_sent)
        if isinstance(part, File):
            return _append(self.files, part, just_sent)
        return _append(self.unreadable, part, just_sent)


_AnyEntry = _Entry[Image] | _Entry[File] | _Entry[Unreadable]


def _append(entries: list[_Entry[A]], part: A, just_sent: bool) -> _Entry[A]:
    entries.append(_Entry(part, len(entries) + 1, just_sent))
    return entries[-1]


def _has_attachments(message: Message) -> bool:
    return not isinstance(message.content, str)


async def _load(entries: Sequence[_Entry[A]], load: Callable[[A], Awaitable[str | Image]]) -> None:
    """Load the newest first, so that it is the oldest that give way when the request is full."""
    for entry in reversed(entries):
        try:
            entry.content = await load(entry.part)
        except RequestFull as problem:
            entry.leave_out(str(problem))
            _make_room(entries, entry.number)
            return
        except BadAttachment as problem:
            entry.leave_out(str(problem))


def _make_room(entries: Sequence[_Entry[A]], excess: int) -> None:
    """Leave out at least the first `excess` entries.

    Each change to an early turn loses the engine's cache, so the count grows in large steps: the
    greatest power of two that is no more than half of the entries that fit.
    """
    half = (len(entries) - excess) // 2
    step = 1 << max(half.bit_length() - 1, 0)
    rounded_up = excess + -excess % step
    for entry in entries[:rounded_up]:
        if not entry.just_sent:
            entry.leave_out(_CROWDED_OUT)

"""A model's chat format: everything between a chat and its prompt."""

import secrets
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from typing import NoReturn

from modelyard.output.detection import detect
from modelyard.prompt.checkpoints import Framing
from modelyard.prompt.escaping import Escaper, client_text
from modelyard.prompt.reminders import fold_reminders
from modelyard.prompt.rewriting import find_interrupting_roles, find_rewriting_roles
from modelyard.prompt.roles import Roles
from modelyard.prompt.template import Template, is_long
from modelyard.prompt.tool_prompt import find_tool_prompt
from modelyard_adapters.contract import ModelInfo, Prompt
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.messages import join
from modelyard_adapters.tasks import CONTINUE, Chat, Image, Message
from modelyard_adapters.threads import Threads

FindControls = Callable[[str], Awaitable[Collection[str]]]
"""Gives the model's control tokens that occur in a text."""

# Past these sizes the work leaves the event loop. Templates copy text, but walk tools' schemas.
_LARGE = 256 * 1024
_LARGE_WITH_TOOLS = 8 * 1024


class ChatFormat:
    """Turns chats into one model's prompts, and knows the format of that model's output.

    Building one compiles and probes the template, which takes up to a second: use a thread.
    """

    def __init__(
        self,
        info: ModelInfo,
        *,
        template: str | None = None,
        roles: Roles | None = None,
        tool_format: str | None = None,
    ) -> None:
        sources = {"default": template} if template else info.templates
        self._render: Callable[[Chat, bool], str] = _no_template
        if roles:
            self._render = roles.render
        elif sources:
            self._render = Template(sources, info.special_tokens).render
        self.has_template = bool(roles or sources)
        self.output_format = detect(self._render, tool_format)
        self.stop: tuple[str, ...] = (roles.end_of_turn,) if roles and roles.end_of_turn else ()
        self._tool_prompt = find_tool_prompt(self._render, self.output_format.native)
        self._interrupting_roles = find_interrupting_roles(self._render)
        self._framing = Framing(self._render)
        self.rewriting_roles = find_rewriting_roles(self._render)
        self._image_marker = info.image_marker
        can_place_images = bool(info.image_marker) or not roles  # Role prefixes write only text.
        self.takes_images = info.kind == "vision" and can_place_images
        self._threads = Threads("prompts", 2)

    async def prompt(self, chat: Chat, find_controls: FindControls) -> Prompt:
        if not chat.messages:
            raise InvalidRequest("A chat needs at least one message.", param="messages")
        long = is_long(chat)
        text = await self._threads.run(client_text, chat) if long else client_text(chat)
        controls = await find_controls(text)
        if self._image_marker and self._image_marker in text:
            controls = {*controls, self._image_marker}
        size_limit = _LARGE_WITH_TOOLS if chat.tools else _LARGE
        if long or len(text) > size_limit:
            return await self._threads.run(self._build, chat, controls)
        return self._build(chat, controls)

    def _build(self, chat: Chat, controls: Collection[str]) -> Prompt:
        images = tuple(image for message in chat.messages for image in _images_of(message))
        if images and not self.takes_images:
            raise InvalidRequest("This model reads text alone, not images.", param="messages")
        delimiters = self._framing.delimiters
        if not controls:
            text, places = self._write(chat, len(images))
            return Prompt((text,), images, places, delimiters)
        escaper = Escaper(controls)
        try:
            text, places = self._write(escaper.escape(chat), len(images))
            places = tuple(escaper.offset(text, place) for place in places)
            return Prompt(escaper.segments(text), images, places, delimiters)
        except InvalidRequest as error:
            message = error.message.replace(escaper.nonce, "")
            raise InvalidRequest(message, param=error.param) from None

    def _write(self, chat: Chat, images: int) -> tuple[str, tuple[int, ...]]:
        """The prompt's text, and its checkpoints."""
        chat = fold_reminders(chat, self._interrupting_roles)
        marker = self._image_marker
        if images:
            chat = _mark_images(chat, marker) if marker else _images_to_user(chat)
        users = [message for message in chat.messages if message.role == "user"]
        chat = self._tool_prompt.apply(chat)  # It writes examples and results as the user, too.
        if chat.template_kwargs.get(CONTINUE) and chat.messages[-1].role == "assistant":
            text = self._continue(chat)
        else:
            text = self._render(chat, chat.generation_prompt)
        if images and marker and text.count(marker) != images:
            raise InvalidRequest("The model's chat template drops an image.", param="messages")
        return text, self._framing.checkpoints(text, users)

    def _continue(self, chat: Chat) -> str:
        """The prompt up to the end of the last message's text."""
        *earlier, last = chat.messages
        sentinel = str(secrets.randbits(80))
        marked = replace(last, content=join((last.content, sentinel), ""))
        rendered = self._render(replace(chat, messages=(*earlier, marked)), False)
        text, found, _ = rendered.partition(sentinel)
        if last.calls or not found:
            raise InvalidRequest("The last message can't be continued.", param="messages")
        return text


def _no_template(chat: Chat, generation_prompt: bool) -> NoReturn:
    raise InvalidRequest(
        "This model has no chat template. Give it `template` or `roles` in the config, "
        "or use /v1/completions.",
        param="messages",
    )


def _images_of(message: Message) -> tuple[Image, ...]:
    if isinstance(message.content, str):
        return ()
    return tuple(part for part in message.content if isinstance(part, Image))


def _mark_images(chat: Chat, marker: str) -> Chat:
    def marked(message: Message) -> Message:
        if isinstance(message.content, str):
            return message
        parts = (part if isinstance(part, str) else marker for part in message.content)
        return replace(message, content="".join(parts))

    return replace(chat, messages=tuple(map(marked, chat.messages)))


def _images_to_user(chat: Chat) -> Chat:
    """Templates write images only in the user's turns, so move the others into new ones."""
    messages: list[Message] = []
    moved: list[Image] = []
    for message, following in zip(chat.messages, (*chat.messages[1:], None), strict=True):
        if message.role != "user" and (images := _images_of(message)):
            moved += images
            text = "".join(part for part in message.content if isinstance(part, str))
            message = replace(message, content=text)
        messages.append(message)
        if moved and not (following and following.role == "tool"):
            messages.append(Message("user", tuple(moved)))
            moved = []
    return replace(chat, messages=tuple(messages))

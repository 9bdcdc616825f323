"""The tool calls of one reply, while they are being written."""

import secrets
import string

import orjson

from modelyard_adapters.events import CallArguments, CallStart, Event


class Call:
    """One call. Its arguments may be held back from the client until they are validated."""

    def __init__(self, name: str, id: str) -> None:
        self.name = name
        self.faulty = False
        self._start: list[Event] = [CallStart(id, name)]
        self._parts: list[str] = []
        self._sent = 0

    @property
    def arguments(self) -> str:
        return "".join(self._parts)

    def add(self, text: str, hold: bool = False) -> list[Event]:
        self._parts.append(text)
        return [] if hold else self.send()

    def send(self) -> list[Event]:
        """The events for all that the client has yet to see."""
        events, self._start = self._start, []
        if unsent := "".join(self._parts[self._sent :]):
            events.append(CallArguments(unsent))
        self._sent = len(self._parts)
        return events

    def discard_unsent(self) -> None:
        del self._parts[self._sent :]


class CallLog:
    """The call that is open, and how many calls and faults the reply has had."""

    def __init__(self) -> None:
        self.current: Call | None = None
        self.count = 0
        self.faults = 0
        self.repairs: list[str] = []

    def open(self, name: str, id: str = "") -> Call:
        self.count += 1
        self.current = Call(name, id or _new_id())
        return self.current

    def close(self) -> list[Event]:
        """The current call's last events."""
        call, self.current = self.current, None
        if call is None:
            return []
        events = call.add("" if call.arguments else "{}")
        if call.faulty or not _is_object(call.arguments):
            self.faults += 1
        return events


def _is_object(text: str) -> bool:
    try:
        return isinstance(orjson.loads(text), dict)
    except orjson.JSONDecodeError:
        return False


def _new_id() -> str:
    """An id of nine letters and digits, since Mistral's templates take no other."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))

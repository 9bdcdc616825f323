"""Recognise that the gateway is out of file descriptors, for which no engine is to blame."""

import errno
import socket

from modelyard_adapters.errors import ModelyardError

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS)


class Overloaded(ModelyardError):
    status = 503
    code = "gateway_overloaded"

    def __init__(self) -> None:
        detail = "the gateway is out of file descriptors; raise its hard limit (ulimit -Hn)"
        super().__init__("The gateway has too many connections.", detail=detail, retry_after=1)


def is_shortage(error: BaseException | None) -> bool:
    """Whether this error, or what caused it, is that the gateway could open no file or socket."""
    while error:
        code = error.errno if isinstance(error, OSError) else None
        if code in _SHORTAGES:
            return True
        if isinstance(error, socket.gaierror) or code == errno.EBUSY:
            # A resolver that can open nothing says that the name is unknown, or that it is busy.
            return not _can_open_socket()
        error = error.__cause__
    return False


def _can_open_socket() -> bool:
    try:
        socket.socket().close()
    except OSError:
        return False
    return True

"""The program that reads one recording from a socket, and answers with its samples."""

import io
import resource
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import av

from modelyard.speech.decoder_messages import HEADER

# Playlists and scripts, such as `hls` and `concat`, are formats too, and name other files.
FORMATS = "aac,aiff,amr,asf,avi,caf,flac,matroska,mov,mp3,mpeg,mpegts,ogg,w64,wav"
TIMED_FORMATS = ("matroska", "mov", "mpeg", "ogg")
"""These store their timestamps. For the others, FFmpeg guesses them."""
GAP_SECONDS = 0.2
"""A longer jump in the timestamps is a pause that was not recorded."""
_NOT_AUDIO = "is damaged, or is not a recording; send wav, mp3, m4a, mp4, webm, ogg or flac"


class _Problem(Exception):
    """The file is refused. The message is the rest of a sentence about it."""


def main(descriptor: int, rate: int, max_seconds: int, max_memory: int) -> None:
    if sys.platform == "linux":  # macOS doesn't enforce this limit.
        resource.setrlimit(resource.RLIMIT_DATA, (max_memory, max_memory))
    with socket.socket(fileno=descriptor) as parent, parent.makefile("rb") as incoming:
        file = incoming.read()

        def send(message: bytes | bytearray, *, is_problem: bool = False) -> None:
            parent.sendall(HEADER.pack(is_problem, len(message)) + message)

        try:
            _refuse_too_long(file, max_seconds)
            unsent = bytearray()
            for samples in _decode(file, rate, max_seconds):
                unsent += samples
                if len(unsent) >= 2 * rate:
                    send(unsent)
                    unsent.clear()
            if unsent:
                send(unsent)
            send(b"")
        except _Problem as problem:
            send(str(problem).encode(), is_problem=True)
        except MemoryError:
            send(b"takes too much memory to decode", is_problem=True)
        except (av.FFmpegError, OSError, ValueError):
            send(_NOT_AUDIO.encode(), is_problem=True)


def _refuse_too_long(file: bytes, max_seconds: int) -> None:
    """Check the length by the packets, undecoded. A header's duration may be missing or a guess."""
    seconds = 0.0
    with _open(file) as stream:
        for packet in _packets(stream):
            seconds += (packet.duration or 0) * float(stream.time_base)
            _check_length(seconds, max_seconds)


def _decode(file: bytes, rate: int, max_seconds: int) -> Iterator[bytes]:
    """One channel of 16-bit samples, each at the time at which a player would play it."""
    resampler, shape, seconds = None, None, 0.0
    with _open(file) as stream:
        origin = (stream.container.start_time or 0) / av.time_base
        is_timed = stream.container.format.name.startswith(TIMED_FORMATS)
        for frame in _frames(stream):
            # Recordings that were joined may change their rate or their channels.
            if shape != (shape := (frame.format.name, frame.layout.name, frame.sample_rate)):
                yield from _resample(resampler, None)
                resampler = av.AudioResampler("s16", "mono", rate)
            gap = (frame.time or 0) - origin - seconds
            if is_timed and gap > GAP_SECONDS:
                _check_length(seconds := seconds + gap, max_seconds)
                yield from (bytes(2 * rate) for _ in range(int(gap)))
                yield bytes(2 * round(gap % 1 * rate))
            _check_length(seconds := seconds + frame.samples / frame.sample_rate, max_seconds)
            frame.pts = None
            yield from _resample(resampler, frame)
        yield from _resample(resampler, None)


@contextmanager
def _open(file: bytes) -> Iterator[Any]:
    """The file's main audio stream. FFmpeg is given the bytes alone, and no way to get others."""

    def refuse(*_: object) -> NoReturn:
        raise PermissionError

    with av.open(
        io.BytesIO(file),
        "r",
        container_options={"format_whitelist": FORMATS, "protocol_whitelist": "none"},
        io_open=refuse,
        metadata_errors="ignore",
    ) as container:
        stream: Any = container.streams.best("audio")
        if not (stream and stream.codec_context):
            raise _Problem("has no audio that can be decoded")
        yield stream


def _packets(stream: Any) -> Iterator[Any]:
    """The stream's packets, up to its end or to where a recording that was cut short breaks off."""
    with suppress(av.InvalidDataError, av.EOFError):
        yield from stream.container.demux(stream)


def _frames(stream: Any) -> Iterator[Any]:
    """The decoded frames. A damaged packet is skipped, as in a player, unless there is no other."""
    has_sound = has_damage = False
    for packet in _packets(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            has_damage = True
        else:
            has_sound = has_sound or bool(frames)
            yield from frames
    if has_damage and not has_sound:
        raise _Problem(_NOT_AUDIO)


def _resample(resampler: Any, frame: Any) -> Iterator[bytes]:
    """A frame's samples at the new rate. Without a frame, those that the resampler still holds."""
    for resampled in resampler.resample(frame) if resampler else ():
        yield bytes(resampled.planes[0])[: 2 * resampled.samples]


def _check_length(seconds: float, max_seconds: int) -> None:
    if seconds > max_seconds + 1:  # Encoders pad a recording that is just at the limit.
        raise _Problem(f"is longer than the limit of {max_seconds / 60:g} minutes; split it")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

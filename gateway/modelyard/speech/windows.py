"""Cuts a recording into windows that start with sound, and end in a pause."""

import asyncio
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from modelyard.speech.decoder import Read
from modelyard.speech.sounds import FRAME_BYTES, FRAMES_PER_SECOND, Sound, find_sounds, measure
from modelyard_adapters.speech import (
    BYTES_PER_SECOND,
    SAMPLE_RATE,
    WINDOW_SECONDS,
    Samples,
    Segment,
    Transcription,
    Word,
)

WINDOW_BYTES = WINDOW_SECONDS * BYTES_PER_SECOND
MARGIN_FRAMES = 3
"""The silence that is kept around a window's sounds, since a word's edges are faint."""
LONG_PAUSE_FRAMES = 3 * FRAMES_PER_SECOND
"""A silence this long ends a window, so that no time is guessed across it."""
SEARCH_FRAMES = 8 * FRAMES_PER_SECOND
"""A full window ends at the quietest place in this much of its end."""

Timed = TypeVar("Timed", Segment, Word)


@dataclass(frozen=True, slots=True)
class Window:
    """A stretch of the recording that is short enough for the model, and the sounds in it."""

    samples: Samples
    start: float
    """Its time in the recording. The first window's margin may lie before 0."""
    sounds: list[Sound]

    def place(self, heard: Transcription) -> Transcription:
        """What was heard in this window, with the recording's times."""
        seek = max(round(self.start * 100), 0)
        segments = tuple(replace(self._place(segment), seek=seek) for segment in heard.segments)
        return replace(heard, segments=segments, words=tuple(map(self._place, heard.words)))

    def _place(self, timed: Timed) -> Timed:
        """Move it to the recording's times, less any pause that the model counted as its part."""
        start, end = timed.start, timed.end
        spans = [(s.start / FRAMES_PER_SECOND, s.end / FRAMES_PER_SECOND) for s in self.sounds]
        # Its times are rough, so to touch the edge of a neighbour's sound doesn't count.
        within = [
            (begins, ends)
            for begins, ends in spans
            if min(end, ends) - max(start, begins) > min(end - start, ends - begins, 1) / 3
        ]
        if within:
            start, end = max(start, within[0][0]), min(end, within[-1][1])
        start, end = (max(round(self.start + time, 2), 0.0) for time in (start, end))
        return replace(timed, start=start, end=end)


class Windows:
    """A recording's windows, in order. It holds the samples of one at a time."""

    def __init__(self, read: Read) -> None:
        self._read = read
        # Whisper is apt to miss a word at a window's very start, so the first gets a margin too.
        self._ahead = bytearray(MARGIN_FRAMES * FRAME_BYTES)
        self._passed = -len(self._ahead)
        self._has_ended = False

    @property
    def position(self) -> float:
        return self._passed / BYTES_PER_SECOND

    async def next(self) -> Window | None:
        """The window that starts at the next sound. It is not passed until `advance` says so."""
        while samples := await self._look_ahead():
            is_last = len(samples) == len(self._ahead)
            levels = measure(samples)
            sounds = find_sounds(levels)
            if not sounds and is_last:
                self._skip(len(samples))
            elif (silence := (sounds[0].start if sounds else len(levels)) - MARGIN_FRAMES) > 0:
                self._skip(silence * FRAME_BYTES)
            else:
                end = _find_end(levels, sounds, is_last)
                return Window(Samples(samples[: end * FRAME_BYTES]), self.position, sounds)
            await asyncio.sleep(0)
        return None

    def advance(self, seconds: float) -> None:
        self._skip(2 * round(seconds * SAMPLE_RATE))

    def _skip(self, size: int) -> None:
        del self._ahead[:size]
        self._passed += size

    async def _look_ahead(self) -> bytes:
        while len(self._ahead) <= WINDOW_BYTES and not self._has_ended:
            samples = await self._read()
            self._ahead += samples
            self._has_ended = not samples
        return bytes(self._ahead[:WINDOW_BYTES])


def _find_end(levels: list[float], sounds: list[Sound], is_last: bool) -> int:
    """The frame at which the window ends."""
    for sound, following in pairwise([*sounds, Sound(len(levels), len(levels))]):
        if following.start - sound.end >= LONG_PAUSE_FRAMES:
            return sound.end + MARGIN_FRAMES
    if is_last:
        return sounds[-1].end + MARGIN_FRAMES
    latest = len(levels) - MARGIN_FRAMES
    return min(
        range(latest, latest - SEARCH_FRAMES, -1),
        key=lambda frame: sum(levels[frame - MARGIN_FRAMES : frame + MARGIN_FRAMES]),
    )

"""The call that turns speech into text, and its result. All times are in seconds."""

from dataclasses import dataclass, field

from modelyard_adapters.calls import Call
from modelyard_adapters.events import Usage

SAMPLE_RATE = 16_000
BYTES_PER_SECOND = 2 * SAMPLE_RATE
WINDOW_SECONDS = 30
TOKENS_PER_SECOND = 50
"""What a second of audio counts as. Whisper's encoder has this many positions for one."""
BYTES_PER_SILENCE = 2**20


@dataclass(frozen=True, slots=True)
class AudioFile:
    """A whole recording, as it was uploaded. Nothing has checked it."""

    data: bytes = field(repr=False)
    extension: str = ""
    """That of its name, such as `.webm`. It has only letters and digits after the dot."""


@dataclass(frozen=True, slots=True)
class Samples:
    """One window of a recording: one channel of 16-bit integers, at `SAMPLE_RATE`."""

    data: bytes = field(repr=False)

    @property
    def seconds(self) -> float:
        return len(self.data) / BYTES_PER_SECOND


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Segment:
    """About a sentence. The fields after its times are Whisper's, and describe its window."""

    text: str
    """With the space that parts it from the one before, in a language that has spaces."""
    start: float
    end: float
    tokens: tuple[int, ...] = ()
    seek: int = 0
    """Where the window starts, in hundredths of a second."""
    temperature: float = 0
    avg_logprob: float = 0
    compression_ratio: float = 0
    no_speech_prob: float = 0


@dataclass(frozen=True, slots=True)
class Transcription:
    text: str
    seconds: float
    """How much audio it covers. An engine may leave a window's last sentence for the next."""
    language: str | None = None
    """The spoken language, by a name that the same engine takes as `Transcribe.language`."""
    segments: tuple[Segment, ...] = ()
    words: tuple[Word, ...] = ()
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True, slots=True)
class Transcribe(Call[Transcription]):
    """A request for the text that is spoken in a recording."""

    kind = "transcription"
    product = "transcriptions"

    audio: AudioFile | Samples
    """An adapter that names `samples` in `ModelInfo.optional_fields` is given one window at a
    time, of up to `WINDOW_SECONDS`. Any other is given the file."""
    translate: bool = False
    """Whether to write English, whatever is spoken."""
    language: str | None = None
    prompt: str = ""
    """Text in the style that is wanted, with the names that may be spoken."""
    temperature: float = 0
    """At 0, the engine may raise it for a window whose first reading is poor."""
    segments: bool = False
    """Whether the result must have segments."""
    words: bool = False
    """Whether it must have words."""

    @property
    def silences(self) -> float:
        return len(self.audio.data) / BYTES_PER_SILENCE

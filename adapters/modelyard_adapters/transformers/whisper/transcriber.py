"""Transcribes the windows of all requests, in batches."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from transformers import WhisperFeatureExtractor

from modelyard_adapters.contract import ModelInfo
from modelyard_adapters.errors import Unsupported
from modelyard_adapters.events import Usage
from modelyard_adapters.local.inputs import InputProcessor
from modelyard_adapters.local.options import LocalOptions
from modelyard_adapters.local.performer import ModelThread, Performer
from modelyard_adapters.speech import TOKENS_PER_SECOND, Samples, Transcribe, Transcription
from modelyard_adapters.transformers.whisper.alignment import Aligner
from modelyard_adapters.transformers.whisper.decoding import Decoder, Reading, Window
from modelyard_adapters.transformers.whisper.segments import split
from modelyard_adapters.transformers.whisper.vocabulary import Vocabulary, language_name

TEMPERATURES = (0.0, 0.2, 0.5, 0.8)
"""A window is read at each in turn, until a reading is neither a loop nor a guess."""
# The thresholds of Whisper's paper.
LOOP_RATIO = 2.4
GUESS_LOGPROB = -1.0
NO_SPEECH_PROB = 0.6


class Transcriber(Performer[Transcribe, Transcription]):
    takes = Transcribe

    def __init__(self, settings: LocalOptions, folder: Path, model: Any, tokenizer: Any) -> None:
        # Every size has the default extractor but for its bins, and fine-tunes may leave it out.
        extractor = WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        self._vocabulary = Vocabulary(tokenizer, model)
        self._decoder = Decoder(model, extractor, self._vocabulary)
        self._aligner = Aligner(model, self._vocabulary)
        self._waiting: SimpleQueue[Reading] = SimpleQueue()
        self.inputs = InputProcessor(settings, folder, tokenizer, kind="transcription")

    def describe(self, info: ModelInfo) -> ModelInfo:
        return replace(info, optional_fields=frozenset({"samples"}))

    async def perform(self, call: Transcribe, thread: ModelThread) -> Transcription:
        assert isinstance(call.audio, Samples)
        if call.words and not self._aligner.heads:
            reason = "this model's generation_config.json names no alignment_heads to time words by"
            raise Unsupported("timestamp_granularities", reason)
        vocabulary = self._vocabulary
        prompt, language = vocabulary.prompt(call.prompt), vocabulary.language(call)
        window = Window(call.audio, prompt, call.translate, language)
        try:
            reading = await self._read_well(window, call.temperature, thread)
        finally:
            window.abandoned = True

        if _is_not_speech(reading):
            reading.tokens = []
        segments, seconds = split(reading, vocabulary)
        text = [token for segment in segments for token in segment.tokens]
        words = []
        if call.words and text:
            words = await thread.call(partial(self._aligner.align, window, text, seconds))
        return Transcription(
            "".join(segment.text for segment in segments),
            seconds,
            window.language and language_name(window.language),
            tuple(segments),
            tuple(words),
            Usage(round(seconds * TOKENS_PER_SECOND), completion_tokens=len(text)),
        )

    async def _read_well(self, window: Window, asked: float, thread: ModelThread) -> Reading:
        readings = []
        for temperature in (asked,) if asked else TEMPERATURES:
            readings.append(reading := Reading(window, temperature))
            self._waiting.put(reading)
            await thread.call(partial(self._read_with_others, reading))
            is_sound = not _is_loop(reading) and reading.avg_logprob >= GUESS_LOGPROB
            if is_sound or _is_not_speech(reading):
                return reading
        return max(readings, key=lambda each: (not _is_loop(each), each.avg_logprob))

    def _read_with_others(self, own: Reading) -> None:
        """Decode a reading with all that are waiting, unless an earlier batch took it along.

        It runs on the model's thread. If a batch fails, as for lack of memory, its other readings
        each get a turn without it.
        """
        if not own.done:
            waiting = [self._waiting.get() for _ in range(self._waiting.qsize())]
            others = [each for each in waiting if each is not own and not each.window.abandoned]
            self._decoder.read([own, *others])


def _is_loop(reading: Reading) -> bool:
    return reading.compression_ratio > LOOP_RATIO


def _is_not_speech(reading: Reading) -> bool:
    return reading.window.no_speech_prob > NO_SPEECH_PROB and reading.avg_logprob < GUESS_LOGPROB

"""Sampling, on the device and without waiting for it, in as many calls for any number of rows.

A result is a float32 table, which holds every id below 16 million exactly. Each row has a token
and its log probability, and then the same for its likeliest alternatives.
"""

from hashlib import blake2b
from math import inf

import numpy as np
import torch
from torch import Tensor

from modelyard_adapters.local.sampling import Draw, SamplingParams
from modelyard_adapters.local.sequence import Sample, Sequence
from modelyard_adapters.transformers.tensors import upload

NOISE_OFFSETS = 2**18


class Sampler:
    def __init__(self) -> None:
        self._noise: Tensor | None = None

    def sample(self, logits: Tensor, draws: list[Draw]) -> Tensor:
        """Choose a token from each row of the logits."""
        scores = logits.to(torch.float32, copy=True)
        _add_bias(scores, draws)
        _penalize(scores, draws)
        _mask(scores, draws)
        tokens = scores.argmax(-1)
        if random := [row for row, draw in enumerate(draws) if draw.params.temperature]:
            rows = upload(random, scores.device)
            tokens[rows] = self._random_tokens(scores[rows], [draws[row] for row in random])
        asked = {row: draw.logprobs for row, draw in enumerate(draws) if draw.logprobs is not None}
        if not asked:
            return torch.stack([tokens, torch.zeros_like(tokens)], 1).float()
        rows = upload(list(asked), scores.device)
        scored = _with_logprobs(tokens[rows], logits[rows], max(asked.values()))
        table = scored.new_zeros(len(draws), scored.shape[1])
        table[:, 0] = tokens
        return table.index_copy(0, rows, scored)

    def _random_tokens(self, scores: Tensor, draws: list[Draw]) -> Tensor:
        """Sample each row by the Gumbel-max trick: the largest probability over exponential noise.

        Unlike with a cumulative sum, rounding hardly ever changes the token.
        """
        params = [draw.params for draw in draws]
        weights = (scores / _column([each.temperature for each in params], scores)).softmax(-1)
        clocks = -self._uniform(draws, scores).clamp_(min=1e-30).log_()
        return (weights / clocks).where(weights >= _cutoffs(weights, params), -inf).argmax(-1)

    def _uniform(self, draws: list[Draw], like: Tensor) -> Tensor:
        """Noise in [0, 1) that depends only on each row's seed and position.

        A generator would need a call for each row. Instead the seed and position choose a stretch
        of each of two fixed random tables, and the two are added modulo 1.
        """
        width = like.shape[1]
        if self._noise is None:
            generator = torch.Generator().manual_seed(0)
            self._noise = torch.rand(2, NOISE_OFFSETS + width, generator=generator).to(like.device)
        keys = (f"{draw.params.seed} {draw.position}".encode() for draw in draws)
        digests = b"".join(blake2b(key, digest_size=8).digest() for key in keys)
        offsets = np.frombuffer(digests, "<u4").astype(np.int64).reshape(-1, 2) % NOISE_OFFSETS
        starts = upload(offsets, like.device)
        first, second = (table.unfold(0, width, 1) for table in self._noise)
        return (first[starts[:, 0]] + second[starts[:, 1]]).frac_()


def read_samples(rows: list[list[float]], draws: list[Draw]) -> list[Sample]:
    return [_read(row, draw.logprobs or 0) for row, draw in zip(rows, draws, strict=True)]


def score_prompt(sequence: Sequence, positions: range, logits: Tensor) -> Tensor:
    """How well the logits, which begin at the first position, predicted the prompt."""
    following = sequence.tokens[positions.start + 1 : positions.stop + 1]
    tokens = upload(following, logits.device, torch.long)
    return _with_logprobs(tokens, logits[: len(positions)], sequence.logprobs or 0)


def add_prompt_logprobs(sequence: Sequence, rows: list[list[float]]) -> None:
    for row in rows:
        sequence.add_prompt_logprob(*_read(row, sequence.logprobs or 0))


def _with_logprobs(tokens: Tensor, logits: Tensor, alternatives: int) -> Tensor:
    logprobs = logits.log_softmax(-1, dtype=torch.float32)
    top = logprobs.topk(min(alternatives, logprobs.shape[-1]))
    ids = torch.cat([tokens[:, None], top.indices], 1)
    return torch.stack([ids.float(), logprobs.gather(1, ids)], -1).flatten(1)


def _read(row: list[float], alternatives: int) -> Sample:
    chosen, *top = zip(map(int, row[::2]), row[1::2], strict=True)
    return *chosen, top[:alternatives]


def _add_bias(scores: Tensor, draws: list[Draw]) -> None:
    biases = [draw.params.bias for draw in draws]
    if places := [row * scores.shape[1] + t for row, bias in enumerate(biases) for t in bias]:
        amounts = [amount for bias in biases for amount in bias.values()]
        flat = scores.view(-1)
        flat[upload(places, flat.device)] += upload(amounts, flat.device, flat.dtype)


def _penalize(scores: Tensor, draws: list[Draw]) -> None:
    places, factors, amounts = list[int](), list[float](), list[float]()
    for row, draw in enumerate(draws):
        places += [row * scores.shape[1] + token for token in draw.penalties]
        factors += [draw.params.repeat_penalty] * len(draw.penalties)
        amounts += draw.penalties.values()
    if places:
        flat, indexes = scores.view(-1), upload(places, scores.device)
        factor, amount = upload([factors, amounts], flat.device, flat.dtype)
        recent = flat[indexes]
        flat[indexes] = torch.where(recent > 0, recent / factor, recent * factor) - amount


def _mask(scores: Tensor, draws: list[Draw]) -> None:
    if masks := {row: draw.allowed for row, draw in enumerate(draws) if draw.allowed is not None}:
        rows = upload(list(masks), scores.device)
        allowed = upload(np.stack(list(masks.values())), scores.device)
        scores[rows] = scores[rows].where(allowed, -inf)


def _cutoffs(weights: Tensor, params: list[SamplingParams]) -> Tensor:
    """For each row, the least probability that `top_k`, `top_p` and `min_p` all keep."""
    cutoffs = weights.amax(-1, keepdim=True) * _column([min(p.min_p, 1) for p in params], weights)
    cut = {row: each for row, each in enumerate(params) if each.top_k or each.top_p < 1}
    if not cut:
        return cutoffs
    rows, width = upload(list(cut), weights.device), weights.shape[1]
    counts = [min(each.top_k or width, width) for each in cut.values()]
    best = weights[rows].topk(max(counts)).values
    kept = torch.arange(max(counts), device=best.device) < _column(counts, best)
    held = (best * kept).cumsum(-1)
    shares = [each.top_p if each.top_p < 1 else inf for each in cut.values()]
    kept &= held - best < held[:, -1:] * _column(shares, best)
    least = best.where(kept, best[:, :1]).amin(-1, keepdim=True)
    cutoffs[rows] = cutoffs[rows].maximum(least)
    return cutoffs


def _column(values: list[float] | list[int], like: Tensor) -> Tensor:
    return upload(values, like.device, like.dtype)[:, None]

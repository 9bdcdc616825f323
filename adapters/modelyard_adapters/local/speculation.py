"""Speculative decoding without a second model: a draft is what followed the same tokens before.

The model checks a draft in the pass that it would have run anyway, and keeps only the tokens that
it would have chosen itself. A draft costs little for each token but much for its first, so drafts
are rare, follow long matches, and then reach far.
"""

from dataclasses import dataclass
from itertools import takewhile

from modelyard_adapters.local.drafts import LONGEST_MATCH, Match, Sources
from modelyard_adapters.local.runner import Capabilities
from modelyard_adapters.local.sequence import Sequence

SHORTEST_DRAFT = 4
SHORTEST_MATCH = 3
FIRST_MATCH = 6


@dataclass(slots=True)
class _Drafter:
    """One sequence's sources, and what its recent drafts have shown."""

    sources: Sources
    needed_match: int = FIRST_MATCH
    reach: int = 2
    """How many tokens are drafted for each token of the match."""
    match: Match | None = None
    """Where the draft that is being checked came from, unless the schema gave it."""

    def learn(self, drafted: int, accepted: int) -> None:
        if accepted == drafted:
            self.reach = 4
        elif accepted < drafted / 4:
            self.reach = 1
        if accepted >= SHORTEST_DRAFT:
            self.needed_match = max(self.needed_match // 2, SHORTEST_MATCH)
        else:
            self.needed_match = min(self.needed_match * 2, LONGEST_MATCH)


class Speculator:
    """Gives decoding sequences their drafts, and adapts them to how many tokens were kept."""

    def __init__(self, capabilities: Capabilities, enabled: bool) -> None:
        self._drafts = capabilities.drafts if enabled else "never"
        self._step_tokens = capabilities.step_tokens
        self._mixed_batches = capabilities.mixed_batches
        self._drafters: dict[Sequence, _Drafter] = {}
        self._drafted = 0
        self._accepted = 0

    def draft(self, sequences: list[Sequence]) -> None:
        """Set the `draft` of each sequence that is about to decode."""
        for sequence in sequences:
            sequence.draft = []
        if self._drafts == "never" or (self._drafts == "alone" and len(sequences) > 1):
            return
        budget = self._step_tokens - len(sequences)
        for sequence in sequences:
            if budget < SHORTEST_DRAFT:
                return
            if self._may_draft(sequence):
                self._draft(sequence, budget, crowded=len(sequences) > 1)
                budget -= len(sequence.draft)

    def review(self, sequences: list[Sequence]) -> None:
        """Learn from the drafts that a pass has checked."""
        for sequence in sequences:
            if not sequence.draft:
                continue
            drafted, accepted = len(sequence.draft), sequence.accepted_draft
            self._drafted += drafted
            self._accepted += accepted
            if (drafter := self._drafters[sequence]).match:
                drafter.learn(drafted, accepted)
            sequence.draft = []

    def forget(self, sequence: Sequence) -> None:
        sequence.draft = []
        self._drafters.pop(sequence, None)

    def statistics(self) -> dict[str, float]:
        return {"draft_tokens": self._drafted, "accepted_draft_tokens": self._accepted}

    def _may_draft(self, sequence: Sequence) -> bool:
        if sequence.runs_alone or sequence.positions_to_score(len(sequence.tokens)):
            return False
        # A recurrent state goes back to before a rejected draft, and first has to catch up.
        return self._mixed_batches or sequence.computed >= len(sequence.tokens) - 1

    def _draft(self, sequence: Sequence, budget: int, crowded: bool) -> None:
        if sequence not in self._drafters:
            self._drafters[sequence] = _Drafter(Sources(sequence))
        drafter = self._drafters[sequence]
        limit = min(budget, sequence.max_tokens - sequence.output_length - 1)
        drafter.match, sequence.draft_is_predicted = None, False
        # Forced tokens are left over only where each of them needs a log probability.
        if sequence.grammar and (forced := sequence.grammar.forced()):
            sequence.draft = forced[:limit]
            return
        needed = min(drafter.needed_match * (2 if crowded else 1), LONGEST_MATCH)
        if not (match := drafter.sources.longest_match(needed)):
            return
        following = match.continuation(min(limit, match.length * drafter.reach))
        tokens = list(takewhile(lambda token: token in sequence.vocabulary, following))
        if sequence.grammar:
            tokens = sequence.grammar.allowed_start(tokens)
        drafter.match, sequence.draft_is_predicted = match, match.predicted
        sequence.draft = tokens

"""Reads ahead less and less often for a client that doesn't use what is read."""

PATIENCE = 8
"""Unused reads in a row. Those of several conversations may be waiting for their users at once."""
LONGEST_GAP = 64


class Backoff:
    """Counts one client's unused reads, and skips more and more chances as they add up."""

    def __init__(self) -> None:
        self._unused = 0
        self._skipped = 0

    def allows(self) -> bool:
        """Whether to take this chance. The gaps double, but never close, in case things change."""
        if self._unused < PATIENCE:
            return True
        if self._skipped < min(2 ** (self._unused - PATIENCE), LONGEST_GAP):
            self._skipped += 1
            return False
        self._skipped = 0
        return True

    def note_read(self) -> None:
        """Count a read as unused until it is used, since a client never says that it has gone."""
        self._unused = min(self._unused + 1, PATIENCE + LONGEST_GAP)

    def note_use(self) -> None:
        self._unused = self._skipped = 0

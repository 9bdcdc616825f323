"""Read-ahead: have an idle engine read the start of a conversation's next prompt.

Many templates render a finished reply differently from how it was written, so the next request
would wait while the engine reads it again. That is done here, while the user or the tool is busy.

`conversations` decides what is read and when. `history` guesses the next chat, `plan` renders it,
and `read` sends it to the engine. `tally` counts what was of use, for the metrics and the
`backoff`.
"""

from modelyard.read_ahead.conversations import ReadAhead

__all__ = ["ReadAhead"]

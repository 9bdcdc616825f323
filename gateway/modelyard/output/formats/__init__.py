"""The known families. One that isn't here is usually inferred from its template."""

from modelyard.output.formats import channels, json_calls, literal_calls, tagged_calls

FORMATS = json_calls.FORMATS | tagged_calls.FORMATS | literal_calls.FORMATS | channels.FORMATS
"""Each by the name that the config's `tool_format` takes."""

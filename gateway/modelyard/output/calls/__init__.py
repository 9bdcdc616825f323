"""Find and read the tool calls in a reply.

A run is one or more calls in a row, with the markup around them. `finder` decides whether a run
begins at a place, and `reader` reads it, with `envelope` for a call that is one JSON object.
`writer` turns what they read into spans.
"""

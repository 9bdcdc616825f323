"""From a model's raw text to its parts: reasoning, text and tool calls. It does no I/O.

Read it in this order:

- `scanner` reads text that is still arriving, with the help of `markers` and `layout`.
- `format` describes a family's markup as data, and `formats/` has the known families.
- `detection/` finds a model's format from its template, once, when the model loads.
- `parser` splits a reply into `spans`. It has `prose` read the text and the reasoning, `calls/`
  the markup of calls, and `bodies/` their arguments.

A slip is a small mistake in a model's markup, such as a missing tag. The readers mend it where only
one reading is plausible, and report a repair. Otherwise they report a fault.
"""

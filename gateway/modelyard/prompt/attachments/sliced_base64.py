"""Base64, a slice at a time. One call for 20 MiB would keep the GIL from every stream."""

import base64
import string

SPACING = b" \t\r\n="
NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/-_".encode()))
_SLICE = 3 << 18


def decode_base64(text: str, skipping: bytes) -> bytes:
    """Decode base64, less the characters in `skipping`, or raise `ValueError`.

    The URL-safe alphabet and missing padding are accepted.
    """
    pieces, letters = [], b""
    for start in range(0, len(text), _SLICE):
        letters += text[start : start + _SLICE].encode("ascii").translate(None, skipping)
        whole_groups = len(letters) // 4 * 4
        pieces.append(base64.b64decode(letters[:whole_groups], b"-_", validate=True))
        letters = letters[whole_groups:]
    pieces.append(base64.b64decode(letters + b"=" * (-len(letters) % 4), b"-_", validate=True))
    return b"".join(pieces)


def data_url(media_type: str, data: bytes) -> str:
    slices = (data[start : start + _SLICE] for start in range(0, len(data), _SLICE))
    return "".join([f"data:{media_type};base64,", *(base64.b64encode(s).decode() for s in slices)])

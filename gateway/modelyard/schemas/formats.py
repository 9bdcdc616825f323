"""String formats as patterns, so that every engine writes the same ones.

Beside JSON Schema's own are those that Pydantic, Zod and OpenAPI name without giving a pattern.
Runs of digits are bounded, or a small model would go on with zeros until it ran out of tokens.
"""

_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = rf"(([1-9]\d\d\d|000[1-9])-{_DAY}|{_LEAP_YEAR}-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d{{1,6}})?(Z|[+-]{_CLOCK})"

_COUNT = r"\d{1,5}"
_DAYS = f"({_COUNT}Y({_COUNT}M)?({_COUNT}D)?|{_COUNT}M({_COUNT}D)?|{_COUNT}D)"
_SECONDS = rf"{_COUNT}(\.\d{{1,6}})?S"
_HOURS = f"T({_COUNT}H({_COUNT}M)?({_SECONDS})?|{_COUNT}M({_SECONDS})?|{_SECONDS})"

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"({_OCTET}\.){{3}}{_OCTET}"
_HEXTET = r"[0-9a-f]{1,4}"
_HEXTETS = rf"({_HEXTET}(:{_HEXTET}){{0,2}})?"
_IPV6 = rf"(({_HEXTET}:){{7}}{_HEXTET}|{_HEXTETS}::{_HEXTETS})"
_IPV4_PREFIX = rf"{_IPV4}/(3[0-2]|[12]?\d)"
_IPV6_PREFIX = rf"{_IPV6}/(12[0-8]|1[01]\d|[1-9]?\d)"

_LABEL = r"[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*"
_WORDS = r"[\w+-]+('[\w+-]+)*"
_EMAIL = rf"{_WORDS}(\.{_WORDS})*@({_LABEL}\.)+[a-zA-Z]{{2,}}"
_HOSTNAME = rf"{_LABEL}(\.{_LABEL})*"
_AUTHORITY = rf"([\w.~:-]+@)?({_HOSTNAME}|\[[0-9a-f:.]+\])(:\d{{1,5}})?"
_PATH = r"([\w.~:/?#@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*"
_URI = rf"[a-z][a-z0-9+.-]*:(//{_AUTHORITY}([/?#]{_PATH})?|(///|[\w+]){_PATH})"

_HEX = "[0-9a-f]"
_UUID = f"{_HEX}{{8}}-{_HEX}{{4}}-VERSION{_HEX}{{3}}-[89ab]{_HEX}{{3}}-{_HEX}{{12}}"
_SEXTET = "[A-Za-z0-9+/]"
_BASE64 = f"({_SEXTET}{{4}})*({_SEXTET}[AQgw]==|{_SEXTET}{{2}}[AEIMQUYcgkosw048]=)?"

_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": f"P({_COUNT}W|{_DAYS}({_HOURS})?|{_HOURS})",
    "email": _EMAIL,
    "name-email": rf"{_EMAIL}|\w+( \w+)* <{_EMAIL}>",
    "hostname": _HOSTNAME,
    **dict.fromkeys(("uri", "multi-host-uri"), _URI),
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    **dict.fromkeys(("ipv4interface", "ipv4network"), _IPV4_PREFIX),
    **dict.fromkeys(("ipv6interface", "ipv6network"), _IPV6_PREFIX),
    **dict.fromkeys(("ipvanyinterface", "ipvanynetwork"), f"{_IPV4_PREFIX}|{_IPV6_PREFIX}"),
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    **{f"uuid{version}": _UUID.replace("VERSION", version) for version in "1345678"},
    **dict.fromkeys(("base64", "byte"), _BASE64),
    "base64url": _BASE64.replace("+/", "_-"),
    "jwt": r"eyJ[\w-]+\.[\w-]+\.[\w-]*",
    "json-pointer": "(/([^/~]|~[01])*)*",
    "fraction": r"-?\d{1,18}(/[1-9]\d{0,17}|\.\d{1,17})?",
}

KEPT_BESIDE_A_PATTERN = ("date", "date-time", "email", "ipv4", "ipv6", "uri", "uuid")
"""Any other format yields to a stated pattern, which as a rule is its author's own definition."""


def pattern_of(format: str) -> str | None:
    return f"^({_FORMATS[format]})$" if format in _FORMATS else None

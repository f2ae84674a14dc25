"""Tell from a value's shape whether it may be a credential."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator

_JWT = r"eyJ[\w-]{8,}\.[\w-]*\.[\w-]+(?:\.[\w-]+){0,2}"
#: Keys that their issuers mark with a prefix, so that scanners can find them.
COMMON_KEY = (
    r"(?:[sr]k_(?:live|test)_|sk-(?:proj-|ant-)|gh[pos]_|github_pat_|xox[abps]-|AIza)[\w-]{16,}"
    r"|sk-[A-Za-z0-9]{32,}"
)
_RARER_KEY = (
    r"(?:gl(?:pat|rt|dt|ptt|sa)[-_]|gh[ur]_|shp(?:at|ca|pa|ss)_|xox[er][-.]|xapp-|hf_|npm_|pypi-"
    r"|do[opr]_v1_|sq0(?:atp|csp)-|whsec_|lin_api_|ntn_|secret_|apify_api_|xkeysib-|GOCSPX-|gsk_"
    r"|sk-or-|sk_|pplx-|xai-|r8_|tvly-|sbp_|PMAK-|NRAK-|ATATT|pat-(?:na|eu)1-|1//0)[\w=-]{20,}"
    r"|(?:ya29|SG|hvs|v[1-4]\.(?:local|public))\.[\w.-]{20,}|[spt]k\.eyJ[\w.-]{20,}"
    r"|A[KS]IA[A-Z0-9]{16}\b|EAA[A-Za-z0-9]{80,}|(?:ST|PT|TGT)-\d+-[\w.-]{16,}"
    r"|[\w-]{40,90}\.eyJ[\w-]{20,}"
)
_WHOLE_JWT = re.compile(_JWT)
_WHOLE_KEY = re.compile(f"{COMMON_KEY}|{_RARER_KEY}")
#: Each group is a credential, and names it. A match starts only where a word does, so that the
#: search is linear.
_SHAPES = re.compile(
    rf"(?:(?<![\w-])|(?<=%[0-9A-F]{{2}}))(?:(?P<issued_key>{_RARER_KEY})|(?P<jwt>{_JWT}))"
    r"|PRIVATE KEY-----\s*(?P<private_key>(?:[^-]|-(?!----)){15,}[^-\s])"
    r"|Basic (?P<basic>[A-Za-z0-9+/]{8,}=*)"
    r"|/(?:services/T\w{6,12}/B\w{6,12}|webhooks/\d{15,22})/(?P<webhook>[\w-]{20,})"
    # As lists of proxies are written: host:port:user:password.
    r"|\.\w{1,20}:\d{2,5}:[\w.-]{1,100}:(?P<proxy_password>[^\s:\"',]{4,100})"
    r"|/(?i:password|passwd|pwd)/(?P<path_password>[^\s/?#\"']{6,40})"
    # A script that fills in a password box.
    r"|(?:#|(?:name|type|id)=|ById\()[\w\\'\"-]{0,20}(?i:pass|pwd)[\w\\'\"\]-]{0,30}"
    r"(?:\)\.value ?= ?|\)\.(?:val|fill|type)\(|, ?)\\?['\"](?P<typed>[^'\"\\]{1,200})"
    r"| (?:-[uU] ?|--(?:proxy-)?user[ =])\\?['\"]?(?P<login>[^\s:'\"]{1,100}:[^\s'\"\\]{0,200})"
    # ASP.NET without cookies has the session and the login's ticket in the path.
    r"|[()][SF]\((?P<session>[\w-]{20,})(?=\))"
    # Base64 of a JSON object, which is searched in its turn.
    r"|(?<![\w.-])(?P<packed>(?:eyJ|eyA|ewo)[\w+/%-]{12,}=*)"
    r"|/(?i:[\w-]{0,20}(?:key|token|secret|password|reset|login|webhook)|auth|magic(?:-link)?)"
    r"[/:](?P<path_key>[\w.~-]{16,})",
    re.ASCII,
)
#: Explorers of blockchains have a page ``/token/ADDRESS`` for each coin.
_COIN_ADDRESS = re.compile(r"0x[0-9a-fA-F]+|[1-9A-HJ-NP-Za-km-z]{43,44}")
_PASSWORD = re.compile(
    r"(?=.*[a-z]{2})(?!.*@.*\.[a-z]{2})"
    r"(?:(?=.*[!@#%^&*])[^\s/:{\[]{6,40}|(?=.*\d)[A-Za-z\d]{6,20})"
)
_HEX = re.compile(r"(?!\d+$)(?:[0-9a-f]{10,}|[0-9A-F]{10,})")
_PIECES = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_UNSAYABLE = re.compile(r"[^aeiouy]{6}|^[^aeiouy]{5}|q[^ua]|[jx][bcdfgjkqvwxz]|[bcfgkpvw][jqxz]{2}")


def is_jwt(value: str) -> bool:
    return _WHOLE_JWT.fullmatch(value) is not None


def is_vendor_key(value: str) -> bool:
    return _WHOLE_KEY.fullmatch(value) is not None


def is_sayable(word: str) -> bool:
    return _UNSAYABLE.search(word.lower()) is None


def is_opaque(value: str) -> bool:
    """Whether it looks drawn at random, and not made of words and numbers."""
    if len(value) < 8 or " " in value or "://" in value or not value.isascii():
        return False
    groups = re.findall(r"[A-Za-z0-9]+", value[:200])
    mixed = sum(not group.isalpha() and not group.isdigit() for group in groups)
    if mixed >= max(3, len(groups) * 2 / 3):
        return True  # In short blocks, such as AB12-CD34-EF56-GH78.
    total = random = 0
    for group in groups:
        pieces = _PIECES.findall(group)
        total += len(group)
        if _HEX.fullmatch(group) or (len(pieces) > 2 and len(group) < 4 * len(pieces)):
            random += len(group)
        else:
            random += sum(len(p) for p in pieces if len(p) > 20 or _is_noise(p))
    return random * 3 >= total > 0


def _is_noise(piece: str) -> bool:
    return len(piece) > 14 if piece.isdigit() else len(piece) > 4 and not is_sayable(piece)


def is_like_password(value: str) -> bool:
    """Letters with a digit or a symbol, as sites demand, and not a slug, a date or an address."""
    return _PASSWORD.fullmatch(value) is not None


def unpacked(value: str) -> str | None:
    """The text that it is the Base64 of. Random bytes are no text."""
    try:
        text = base64.b64decode(value.rstrip("=") + "==", b"-_").decode("ascii")
    except ValueError:
        return None
    return text if len(text) >= 4 and "".join(text.split()).isprintable() else None


def shaped(text: str) -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of each value that is a credential whatever it is called."""
    for match in _SHAPES.finditer(text):
        kind = match.lastgroup or ""
        if _is_what_it_seems(kind, match[kind]):
            yield kind, *match.span(kind)


def _is_what_it_seems(kind: str, value: str) -> bool:
    if kind == "basic":
        return ":" in (unpacked(value) or "")
    if kind == "path_password":
        return is_like_password(value) or is_opaque(value)
    if kind == "path_key":
        return is_opaque(value) and not _COIN_ADDRESS.fullmatch(value)
    return kind != "issued_key" or is_opaque(value) or value.isupper()

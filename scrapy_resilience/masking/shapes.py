"""Tell from a value's shape whether it may be a credential."""

from __future__ import annotations

import base64
import re

JWT = r"eyJ[\w-]{8,}\.[\w-]*\.[\w-]+(?:\.[\w-]+){0,2}"
#: Keys that their issuers mark with a prefix, so that scanners can find them.
VENDOR_KEY = (
    r"(?:[sr]k_(?:live|test)_|sk-(?:proj-|ant-)|gh[pos]_|github_pat_|xox[abps]-|AIza)[\w-]{16,}"
    r"|sk-[A-Za-z0-9]{32,}"
)
_JWT = re.compile(JWT)
_VENDOR_KEY = re.compile(VENDOR_KEY)
_WORDS = re.compile(r"(?:(?:[A-Z]?[a-z]{3,}|[A-Z]{2,}(?![a-z\d])|\d{1,8}(?![A-Za-z\d]))[\W_]*)")


def is_jwt(value: str) -> bool:
    return _JWT.fullmatch(value) is not None


def is_vendor_key(value: str) -> bool:
    return _VENDOR_KEY.fullmatch(value) is not None


def is_opaque(value: str) -> bool:
    """Whether it looks drawn at random, and not made of words and numbers."""
    if len(value) < 8 or " " in value or not value.isascii():
        return False
    return len(_WORDS.sub("", value)) * 4 >= len(value)


def unpacked(value: str) -> str | None:
    """The text that it is the Base64 of. Random bytes are no text."""
    try:
        text = base64.b64decode(value.rstrip("=") + "==", b"-_", validate=False).decode("ascii")
    except ValueError:
        return None
    return text if len(text) >= 4 and text.isprintable() else None

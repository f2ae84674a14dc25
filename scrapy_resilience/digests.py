"""Standing in for a text that may be secret, where it only has to be told from others."""

from __future__ import annotations

import hashlib
import re
from functools import lru_cache

_DIGEST = re.compile(r"#[0-9a-f]{10}")


@lru_cache(maxsize=4096)
def digest(text: str) -> str:
    """Such as ``#3fa9c1d07e``. A digest stays as it is, and so does an empty text."""
    if not text or _DIGEST.fullmatch(text):
        return text
    return "#" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]

"""Lists of proxies, keys and URLs, from a setting or a file. No error quotes an entry."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from w3lib.encoding import html_to_unicode

from scrapy_resilience.masking import printable
from scrapy_resilience.masking.shapes import is_opaque

T = TypeVar("T", bound=Hashable)

MAX_FILE_BYTES = 5_000_000
_COMMENT = re.compile(r"(?:^|\s)#.*|^(?://\s|;).*")
#: What is left around an entry that was copied from code, a spreadsheet or a web page.
_WRAPPING = " \t\"',;\ufeff\u200b\xa0\x1a"
_FILE_NAME = re.compile(r"(?:[~/\\]|\.\.?[/\\]|[A-Za-z]:\\)[^@]*|[^:@,]*\.(?:txt|csv|lst|list)")
_OFF = (None, False, "", "0", "False", "false", "None")


def read_list(value: Any, parse: Callable[[str], T], noun: str = "URLs") -> list[T]:
    """A list, the path of a file, or text with commas or line breaks between the entries."""
    if value in _OFF:
        return []
    if isinstance(value, os.PathLike) or (isinstance(value, str) and names_file(value)):
        return read_file(Path(value), parse)
    if isinstance(value, str):
        value = _split(value)
    if not isinstance(value, list | tuple | set) or value in (["1"], ["True"], ["true"]):
        raise ValueError(f"expected a list of {noun} or the path of a file")
    found = _entries(value, parse, "entry")
    if value and not found:
        raise ValueError("all of its entries are blank")
    return found


def names_file(text: str) -> bool:
    # Unlike Path.is_file, this takes text that is too long for a name.
    return bool(_FILE_NAME.fullmatch(text)) or os.path.isfile(text)  # noqa: PTH113


def read_file(path: Path, parse: Callable[[str], T]) -> list[T]:
    name = printable(str(path))
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        # What is no file may be a proxy given in the wrong place, or a key that begins with "/".
        secret = re.search(r"@|:\d", name) or (not path.suffix and is_opaque(name.lstrip("/")))
        shown = "the file" if secret else name
        raise ValueError(f"cannot read {shown}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{name} is larger than {MAX_FILE_BYTES // 1_000_000} MB")
    _, text = html_to_unicode("text/plain; charset=utf-8", data)  # a BOM overrules the charset
    found = _entries(re.split(r"\r*\n|\r", text), parse, f"{name}, line")
    if not found:
        raise ValueError(f"{name} has no entries")
    return found


def _split(text: str) -> list[Any]:
    if re.match(r'\s*\[\s*["\]]', text):
        entries: list[Any] = json.loads(text)
        return entries
    return text.splitlines() if "\n" in text else text.split(",")


def _entries(lines: Iterable[Any], parse: Callable[[str], T], place: str) -> list[T]:
    found: dict[T, None] = {}
    for number, line in enumerate(lines, 1):
        try:
            if not isinstance(line, str):
                raise ValueError(f"expected text, got {type(line).__name__}")
            if entry := _COMMENT.sub("", line.strip(_WRAPPING)).strip(_WRAPPING):
                found[parse(entry)] = None
        except ValueError as error:
            raise ValueError(f"{place} {number}: {error}") from None
    return list(found)

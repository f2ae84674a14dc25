"""Lists of proxies, keys and URLs, from a setting or a file. No error quotes an entry."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from w3lib.encoding import html_to_unicode

from scrapy_resilience.masking import printable
from scrapy_resilience.masking.shapes import is_opaque
from scrapy_resilience.patterns import regex

T = TypeVar("T", bound=Hashable)

MAX_FILE_BYTES = 5_000_000
#: The lines among which a table's headings are looked for.
MAX_TITLE_LINES = 10
#: The last is Excel's note of a table's delimiter.
_COMMENT = regex(r"(?:^|\s)#.*|^(?://\s|;).*|^sep=$")
#: What is left around an entry that was copied from code, a spreadsheet or a web page.
_WRAPPING = " \t\"',;\ufeff\u200b\xa0\x1a"
_FILE_NAME = regex(r"(?:[~/\\]|\.\.?[/\\]|[A-Za-z]:\\)[^@]*|[^:@,]*\.(?:txt|csv|json|lst|list)")
_JSON_LIST = regex(r'\s*\[\s*["\]]')
#: What a list may hold, and the headings that a spreadsheet's column of those may have.
_HEADINGS = {
    "URLs": regex(r"(?:target|url)s?|target[ _-]?urls?", re.IGNORECASE),
    "proxies": regex(r"prox(?:y|ies)(?:[ _-]?(?:urls?|list))?", re.IGNORECASE),
    "keys": regex(r"(?:(?:api|access)[ _-]?)?(?:key|token)s?", re.IGNORECASE),
}


def is_off(value: Any) -> bool:
    return str(value).strip().lower() in ("0", "false", "off", "no", "none", "null", "")


def is_on(value: Any) -> bool:
    return str(value).strip().lower() in ("1", "true", "on", "yes")


def read_list(value: Any, parse: Callable[[str], T], noun: str) -> list[T]:
    """A list, the path of a file, or text with commas or line breaks between the entries."""
    if is_off(value):
        return []
    if isinstance(value, os.PathLike) or (isinstance(value, str) and names_file(value)):
        return read_file(Path(value), parse, noun)
    if isinstance(value, str) and not is_on(value):
        value = _split(value)
    if not isinstance(value, list | tuple | set):
        raise ValueError(f"expected a list of {noun} or the path of a file")
    found = _entries(value, parse, "entry")
    if value and not found:
        raise ValueError("all of its entries are blank")
    return found


def names_file(text: str) -> bool:
    # Unlike Path.is_file, this takes text that is too long for a name.
    return bool(_FILE_NAME.fullmatch(text)) or os.path.isfile(text)  # noqa: PTH113


def read_file(path: Path, parse: Callable[[str], T], noun: str) -> list[T]:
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
    is_json = _JSON_LIST.match(text)
    try:
        entries = json.loads(text) if is_json else _column(re.split(r"\r*\n|\r", text), noun)
    except (json.JSONDecodeError, csv.Error) as error:
        raise ValueError(f"{name} is not valid {'JSON' if is_json else 'CSV'}: {error}") from None
    found = _entries(entries, parse, f"{name}, {'entry' if is_json else 'line'}")
    if not found:
        raise ValueError(f"{name} has no entries")
    return found


def _column(lines: list[str], noun: str) -> list[str]:
    """If the lines are a table with a heading for ``noun``, the cell of each that is under it."""
    for top, line in enumerate(lines[:MAX_TITLE_LINES]):
        delimiter = max(",;\t", key=line.count)
        headings = [bool(_HEADINGS[noun].fullmatch(_bare(h))) for h in line.split(delimiter)]
        if any(headings) and _bare(line):
            if any(map(_bare, lines[:top])):  # They may be a title, or entries.
                raise csv.Error(f"begin the lines above the heading in line {top + 1} with #")
            break
    else:
        return lines
    cells = [line if n > top and _bare(line) else "" for n, line in enumerate(lines)]
    if len(headings) == 1:
        return cells
    rows = list(csv.reader(cells, delimiter=delimiter, skipinitialspace=True, strict=True))
    for number, row in enumerate(rows, 1):
        if any(row[len(headings) :]):
            raise csv.Error(f"line {number} has more cells than there are headings")
    place = headings.index(True)
    return [row[place] if place < len(row) else "" for row in rows]


def _bare(line: str) -> str:
    return _COMMENT.sub("", line.strip(_WRAPPING)).strip(_WRAPPING)


def _split(text: str) -> list[Any]:
    if _JSON_LIST.match(text):
        entries: list[Any] = json.loads(text)
        return entries
    return text.splitlines() if "\n" in text else text.split(",")


def _entries(lines: Iterable[Any], parse: Callable[[str], T], place: str) -> list[T]:
    found: dict[T, None] = {}
    for number, line in enumerate(lines, 1):
        try:
            if not isinstance(line, str):
                raise ValueError(f"expected text, got {type(line).__name__}")
            if entry := _bare(line):
                found[parse(entry)] = None
        except ValueError as error:
            raise ValueError(f"{place} {number}: {error}") from None
    return list(found)

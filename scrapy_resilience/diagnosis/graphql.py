"""Which kinds of operation a GraphQL request holds."""

from __future__ import annotations

import re

from scrapy_resilience.patterns import regex

_TOKEN = regex(r'#[^\r\n]*|"""(?:\\"""|.)*?(?:"""|\Z)|"(?:\\.|[^"\\])*"?|\w+|[{}()]', re.S)
_READS = frozenset({"query", "fragment", "{"})


def is_mutation(document: object) -> bool:
    return "mutation" in _operations(document)


def is_query(document: object) -> bool:
    found = _operations(document)
    return bool(found - {"fragment"}) and found <= _READS


def _operations(document: object) -> set[str]:
    """The first token of each top-level definition. Empty if this is no GraphQL document."""
    if not isinstance(document, str):
        return set()
    found: set[str] = set()
    depth, in_definition, previous = 0, False, ""
    for token in _TOKEN.findall(document):
        if token.startswith("#"):
            continue
        if previous == "{" and depth == 1 and not token.isidentifier():
            return found - _READS  # JSON, where GraphQL would have a field's name.
        if not in_definition:
            found.add(token)
        depth += (token in "{(") - (token in "})")
        in_definition = not (token == "}" and depth == 0)
        previous = token
    return found - _READS if in_definition else found

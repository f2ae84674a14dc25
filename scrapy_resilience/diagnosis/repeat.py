"""Whether a request may be sent again without doing its work twice."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from urllib.parse import parse_qsl

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.diagnosis.model import REFUSALS, UNPROCESSED_STATUSES, Diagnosis

#: A larger body is not looked into, so it is not known to be a read.
MAX_REQUEST_BYTES = 256 * 1024

_KEY_HEADERS = ("Idempotency-Key", "X-Idempotency-Key")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SEARCH_WORDS = frozenset({"search", "msearch"})
#: Searches by another name: Elasticsearch, Algolia, Notion, ArcGIS and Google's custom methods.
#: Any other "/query" may take SQL, or be a contact form.
_QUERY_PATH = re.compile(
    r"(?:/_count|/_mget|/indexes/[^/]+/quer(?:y|ies)|/(?:databases|data_sources)/[\w-]+/query"
    r"|/(?:Map|Feature)Server/\d+/query|:runQuery|:batchGet)$"
)
_RESULTS_SEGMENT = re.compile(r"results?|list|page|scroll|v?\d+", re.I)
_WRITE_WORDS = frozenset(
    {"add", "alert", "alerts", "clear", "create", "delete", "edit", "import", "index", "log"}
    | {"new", "reindex", "remove", "save", "saved", "set", "subscribe", "track", "update"}
    | {"config", "history", "replace", "settings"}
)

_GRAPHQL_TOKEN = re.compile(
    r'#[^\r\n]*|"""(?:\\"""|.)*?(?:"""|\Z)|"(?:\\.|[^"\\])*"?|\w+|[{}()]', re.S
)
_GRAPHQL_READS = frozenset({"query", "fragment", "{"})


_MAX_WRITE_ROUTES = 1024
_ACTION = re.compile(r"\b(?:add|delete|remove|log_?(?:out|off)|sign_?out|unsubscribe|vote)\b", re.I)
_SIGNED = re.compile(r"[?&](?:[\w-]*(?:signature|expires|nonce)|sig|hdnts|__token__)=", re.I)


class Repeats:
    """Decides, for one crawl, which requests may be sent again."""

    def __init__(self, methods: Collection[str], *, strict: bool = False) -> None:
        self._methods = methods
        self._strict = strict
        self._write_routes: dict[str, None] = {}

    def observe(self, request: Request, status: int) -> None:
        """Learn from the answer to a POST: a 201 or a 303 shows that its route writes."""
        if status in (201, 303):
            self._write_routes[request.url.partition("?")[0]] = None
            if len(self._write_routes) > _MAX_WRITE_ROUTES:
                del self._write_routes[next(iter(self._write_routes))]

    def is_safe(self, request: Request, diagnosis: Diagnosis) -> bool:
        """Say whether ``request``, which ended as ``diagnosis``, may be sent once more."""
        if _was_not_processed(diagnosis):
            return True
        declared = request.meta.get("resilience_idempotent")
        if declared is not None:
            return bool(declared)
        return (
            diagnosis.repeatable
            or request.method in self._methods
            or any(request.headers.get(name) for name in _KEY_HEADERS)
            or (
                request.method == "POST"
                and request.url.partition("?")[0] not in self._write_routes
                and _is_read(request)
            )
        )


def is_harmless(request: Request) -> bool:
    """Whether nothing is done by sending ``request`` when nobody asked for it."""
    declared = request.meta.get("resilience_idempotent")
    if request.method not in ("GET", "HEAD") or not (declared is None or declared):
        return False
    url = urlparse_cached(request)
    return not _ACTION.search(f"{url.path}?{url.query}")


def is_lasting(url: str) -> bool:
    """Whether the URL will work later too: it is not signed, expiring or for a single use."""
    return not _SIGNED.search(url)


def _was_not_processed(diagnosis: Diagnosis) -> bool:
    return (
        diagnosis.never_sent
        or diagnosis.kind in REFUSALS
        or diagnosis.status in UNPROCESSED_STATUSES
        # Stopped at the door, for want of credentials or by a challenge.
        or diagnosis.status in (401, 407)
        or diagnosis.vendor is not None
    )


def _is_read(request: Request) -> bool:
    if len(request.body) > MAX_REQUEST_BYTES:
        return False
    path = urlparse_cached(request).path.rstrip("/")
    body = request.body.decode(request.encoding, "replace")
    # An ASP.NET postback may press any of the page's buttons, whatever the page is called.
    if "__VIEWSTATE" in body:
        return False
    content_type = request.headers.get("Content-Type") or b""
    may_be_bare = b"graphql" in content_type.lower() or "graphql" in path.lower()
    operations = [_operations(document) for document in _documents(body, may_be_bare)]
    if any("mutation" in found for found in operations):
        return False
    if operations and all(found - {"fragment"} and found <= _GRAPHQL_READS for found in operations):
        return True
    return bool(_QUERY_PATH.search(path)) or _is_search(path.split("/"))


def _is_search(segments: list[str]) -> bool:
    if len(segments) > 1 and _RESULTS_SEGMENT.fullmatch(segments[-1]):
        segments = segments[:-1]
    words = {word.lower() for word in _WORD.findall(segments[-1])}
    context = {word.lower() for word in _WORD.findall(" ".join(segments[-2:]))}
    return bool(words & _SEARCH_WORDS) and not context & _WRITE_WORDS


def _documents(body: str, may_be_bare: bool) -> list[object]:
    """The ``query`` of each GraphQL call: in JSON, in a form, or the body itself."""
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        in_form: list[object] = [value for name, value in parse_qsl(body) if name == "query"]
        return in_form or ([body] if may_be_bare else [])
    batch = parsed if isinstance(parsed, list) else [parsed]
    return [call.get("query") if isinstance(call, dict) else None for call in batch]


def _operations(document: object) -> set[str]:
    """The first token of each top-level definition. Empty if this is no GraphQL document."""
    if not isinstance(document, str):
        return set()
    found: set[str] = set()
    depth, in_definition, previous = 0, False, ""
    for token in _GRAPHQL_TOKEN.findall(document):
        if token.startswith("#"):
            continue
        if previous == "{" and depth == 1 and not token.isidentifier():
            return found - _GRAPHQL_READS  # JSON, where GraphQL would have a field's name.
        if not in_definition:
            found.add(token)
        depth += (token in "{(") - (token in "})")
        in_definition = not (token == "}" and depth == 0)
        previous = token
    return found - _GRAPHQL_READS if in_definition else found

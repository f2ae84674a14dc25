"""Find fresh values for a stored request's credentials."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from typing import Any

from scrapy import Request
from w3lib.url import add_or_replace_parameter

from scrapy_resilience.crawl.extension import authorize
from scrapy_resilience.digests import digest
from scrapy_resilience.journal.encoder import EncodingContext
from scrapy_resilience.journal.provenance import sent_values
from scrapy_resilience.journal.reader import Entry
from scrapy_resilience.journal.sources import (
    CONFIGURED,
    setting_fields,
    spider_fields,
    written_origin,
)
from scrapy_resilience.journal.values import Unreplayable
from scrapy_resilience.masking import scrub
from scrapy_resilience.masking.fields import Field, as_text, request_fields
from scrapy_resilience.masking.names import Level, Names
from scrapy_resilience.masking.scope_names import SCOPE, hashed_name
from scrapy_resilience.replay.decoder import Decoder, Hole

logger = logging.getLogger(__name__)

#: Stands for a field to which the start requests give different values.
_DISPUTED = Field("", None, Level.DATA)
_SIGNATURE = re.compile(r"(sig|sign|signature|hmac|nonce|timestamp)$", re.IGNORECASE)
#: Scrapy moves a URL's user and password to these keys, which is where the journal saw them.
_USERINFO = {
    "url:@#0": ("meta:http_user", "meta:ftp_user"),
    "url:@#1": ("meta:http_pass", "meta:ftp_password"),
}

Fields = dict[str, Field]


def _merge(known: Fields, fields: Fields) -> None:
    for name, field in fields.items():
        # Any of the proxies will do, but another account's key would fetch other data.
        if known.setdefault(name, field).value != field.value and name != "meta:proxy":
            known[name] = _DISPUTED


def _first(fields: Fields, names: list[str]) -> Any:
    return next((f.value for n in names if (f := fields.get(n)) and f is not _DISPUTED), None)


def _scope(meta: Any) -> str | None:
    """The same for a start request's ``meta`` and a stored one, where the name may be masked."""
    scope = meta.get(SCOPE)
    if isinstance(scope, dict):
        return scope.get("shown")
    return None if scope is None else hashed_name(str(scope))


def unmet(needs: list[list[str]], request: Request, names: Names) -> list[str] | None:
    """The first need that the request lacks. Any one field of a need meets it."""
    present = {field.name for field in request_fields(request, names) if field.value}
    present |= {f"header:{name.decode('latin-1').lower()}" for name in request.headers}
    present |= {f"meta:{key}" for key, value in request.meta.items() if value}
    return next((need for need in needs if present.isdisjoint(need)), None)


def explain(need: list[str]) -> str:
    place, _, name = need[0].partition(":")
    what = f"a credential in its {place} {name[:-1].rstrip('#')}".rstrip()
    return (
        f"no fresh value for {what if name.endswith('*') else f'{place} {name}'}"
        " in the start requests, the settings or resilience_authorize"
    )


class FreshCredentials:
    def __init__(self, context: EncodingContext, *, needs_login: bool) -> None:
        self._spider, self._names = context.spider, context.names
        self._by_origin: dict[tuple[str, str | None], Fields] = defaultdict(dict)
        self._by_identity: dict[int, Fields] = {}
        self._authorized: dict[tuple[str, str | None], Fields] = {}
        self._beyond_the_hook: set[tuple[str, str]] = set()
        #: The crawl had logged in, which a request that was never sent does not show.
        self._needs_login = needs_login
        self._configured: Fields = {}
        self._header_spellings: dict[str, bytes] = {}
        self._constants = context.sources.constants
        #: What a masked scope may have been, by its hash.
        self._scopes: dict[str | None, Any] = {hashed_name(v): v for v in self._constants.values()}
        given = context.provenance.given
        self._by_hash: dict[str | None, str] = {digest(v): v for v in given.written | given.passed}
        self.read_configuration()

    def read_configuration(self) -> None:
        fields = setting_fields(self._spider.settings, self._names)
        fields += spider_fields(self._spider, self._names)
        self._configured = {field.name: field for field in fields}
        self._scopes |= {hashed_name(f.value): f.value for f in fields if isinstance(f.value, str)}

    def add_start_request(self, request: Request, identity: int | None = None) -> None:
        """``identity`` is given if this very request is among those to replay."""
        fields = self._fields(request)
        for part in _USERINFO.keys() & fields.keys():
            fields = dict.fromkeys(_USERINFO[part], fields[part]) | fields
        self._by_hash |= {digest(value): value for value in sent_values(request)}
        self._header_spellings |= {as_text(name).lower(): name for name in request.headers}
        self._scopes[_scope(request.meta)] = request.meta.get(SCOPE)
        for scope in {None, _scope(request.meta)}:
            if fields:
                _merge(self._by_origin[written_origin(request), scope], fields)
        if identity is not None and fields:
            _merge(fields, self._by_identity.get(identity, {}))
            # Most start requests have the same credentials, and can share one dict.
            last = next(reversed(self._by_identity.values()), fields)
            self._by_identity[identity] = last if last == fields else fields

    def _fields(self, request: Request) -> Fields:
        return {field.name: field for field in request_fields(request, self._names)}

    async def rebuild(
        self, entry: Entry, stored: dict[str, Any]
    ) -> tuple[Request, list[list[str]]]:
        """The request, and what a middleware must still add before it may be sent."""
        key = (stored["origin"], _scope(stored.get("meta", {})))
        request, decoder = self._decode(entry, stored, key, {})
        lacking = {(key[0], hole["field"]) for hole in decoder.missing}
        wanted = "login" in stored or any(hole.get("sure") for hole in decoder.holes)
        if hasattr(self._spider, "resilience_authorize") and (
            lacking - self._beyond_the_hook
            or ((wanted or self._needs_login) and key not in self._authorized)
        ):
            before = request
            authorized, fresh = await self._authorize(request, key)
            request, decoder = self._decode(entry, stored, key, fresh)
            request = _combine(before, authorized, request)
            self._beyond_the_hook |= {(key[0], hole["field"]) for hole in decoder.missing}
        needs = [[hole["field"]] for hole in decoder.missing]
        if hopeless := next((need for need in needs if need[0].endswith("*")), None):
            raise Unreplayable(explain(hopeless))
        return request, [*needs, stored["login"]] if "login" in stored else needs

    async def _authorize(
        self, request: Request, key: tuple[str, str | None]
    ) -> tuple[Request, Fields]:
        old = self._fields(request)
        try:
            request = await authorize(self._spider, request)
        except Exception as error:
            logger.error("resilience_authorize() failed: %s", scrub(repr(error), request))
        fresh = {name: f for name, f in self._fields(request).items() if old.get(name) != f}
        # A signature is good for one request only.
        lasting = {name: field for name, field in fresh.items() if not _SIGNATURE.search(name)}
        self._authorized.setdefault(key, {}).update(lasting)
        self.read_configuration()
        return request, fresh

    def _decode(
        self, entry: Entry, stored: dict[str, Any], key: tuple[str, str | None], fresh: Fields
    ) -> tuple[Request, Decoder]:
        authorized = self._authorized.get(key, {})

        def lookup(hole: Hole) -> Any:
            names = [hole["field"], *hole.get("same", ())]
            # With no known source there is only the name to go by. A value that was not the start
            # requests' may be another account's, unless it was refused, as an outdated one is.
            by_name = hole.get("sure") and "like" not in hole
            by_name = by_name and ("differs" not in hole or entry.kind == "auth")
            candidates = [
                self._scopes.get(hole.get("shown")),
                _first(fresh, names),
                _first(authorized, names),
                _first(self._by_identity.get(entry.identity, {}), names),
                *(self._like(key[1], *source) for source in hole.get("like", ())),
                self._constant(*hole["constant"]) if "constant" in hole else None,
                _first(self._started(*key), names) if by_name else None,
                self._constants.get(hole.get("renewal", "")) if entry.kind == "auth" else None,
                self._by_hash.get(hole.get("hash")),
                hole.get("shown"),
            ]
            return next((value for value in candidates if value is not None), None)

        decoder = Decoder(stored, self._spider, lookup)
        request = decoder.request()
        for name in stored.get("login", ()):
            if name in authorized and isinstance(request.cookies, dict):
                request.cookies[name.removeprefix("cookie:")] = authorized[name].value
        return (self._add_forgotten(request, key) if entry.kind == "auth" else request), decoder

    def _started(self, origin: str, scope: str | None) -> Fields:
        return self._by_origin.get((origin, scope)) or self._by_origin.get((origin, None), {})

    def _like(self, scope: str | None, origin: str, name: str, prefix: str = "") -> Any:
        value = _first(
            self._configured if origin == CONFIGURED else self._started(origin, scope), [name]
        )
        return f"{prefix}{value}" if prefix and value is not None else value

    def _constant(self, name: str, prefix: str) -> str | None:
        return prefix + self._constants[name] if name in self._constants else None

    def _add_forgotten(self, request: Request, key: tuple[str, str | None]) -> Request:
        """It may have been refused for having no key at all, which the start requests now have."""
        present = self._fields(request)
        for name, field in self._started(*key).items():
            place, _, own_name = name.partition(":")
            if field.level != Level.SURE or name in present or set(own_name) & set("#@~."):
                continue
            if place == "header":
                request.headers[self._header_spellings.get(own_name, own_name)] = field.value
            elif place == "url" and self._names.level(own_name) == Level.SURE:
                request = request.replace(
                    url=add_or_replace_parameter(request.url, own_name, field.value)
                )
        return request


def _combine(before: Request, authorized: Request, rebuilt: Request) -> Request:
    """What the hook changed stands. The rest is rebuilt, as it may repeat the same credential."""
    changes: dict[str, Any] = {}
    for name in ("url", "method", "body", "cookies"):
        if getattr(authorized, name) != getattr(before, name):
            changes[name] = getattr(authorized, name)
    for name in ("headers", "meta", "cb_kwargs"):
        old, new = dict(getattr(before, name).items()), getattr(authorized, name).items()
        changed = {
            key: value for key, value in new if old.get(key) is not value and old.get(key) != value
        }
        changes[name] = getattr(rebuilt, name).copy()
        changes[name].update(changed)  # Headers match a name in any letter case.
    combined: Request = rebuilt.replace(**changes)
    return combined

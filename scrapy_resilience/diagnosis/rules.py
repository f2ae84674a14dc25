"""The user's own reading of error codes, statuses and pages: RESILIENCE_RULES."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from scrapy import Selector
from scrapy.http import HtmlResponse, Response, TextResponse, XmlResponse

from scrapy_resilience.diagnosis.model import Diagnosis, Kind, is_unprocessed, states_a_reset
from scrapy_resilience.diagnosis.values import MAX_SECONDS, duration, host_of, in_domain
from scrapy_resilience.patterns import regex

_OPTIONS = ("kind", "wait", "host", "route", "text", "css", "missing")
_HOST_NAME = regex(r"[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\]")


class _Rule(NamedTuple):
    kind: Kind
    wait: float | None
    #: Empty for every host.
    host: str
    #: A path in which ``*`` stands for anything. Empty for every path.
    route: str
    #: What a page has, or lacks.
    text: str = ""
    css: str = ""
    missing: bool = False

    def matches(self, page: Response | None) -> bool:
        readable = (HtmlResponse, XmlResponse) if self.css else (TextResponse,)
        if not isinstance(page, readable) or (self.missing and not _is_whole_page(page)):
            return False
        return bool(page.css(self.css) if self.css else self.text in page.text) != self.missing

    def covers(self, url: str) -> bool:
        if self.host and not in_domain(host_of(url), self.host):
            return False
        if not self.route:
            return True
        parts = urlsplit(url)
        path = (parts.path or "/") + (f"?{parts.query}" if "?" in self.route else "")
        return fnmatchcase(unquote(path), re.sub(r"[?\[]", r"[\g<0>]", unquote(self.route)))

    def apply(self, diagnosis: Diagnosis) -> Diagnosis:
        wait, assumed = diagnosis.retry_after, diagnosis.wait_assumed
        is_named = (wait is not None and not assumed) or states_a_reset(diagnosis.windows)
        if self.wait is not None and not is_named:
            wait, assumed = self.wait, True
        elif assumed and self.kind is not diagnosis.kind:
            wait, assumed = None, False
        return replace(
            diagnosis,
            kind=self.kind,
            explicit=True,
            retry_after=wait,
            wait_assumed=assumed,
            repeatable=self.kind is Kind.TRANSIENT
            or diagnosis.never_sent
            or is_unprocessed(self.kind, diagnosis.status),
        )


class Rules:
    """Parsed rules. A bad one raises ValueError, with its key and the cause."""

    def __init__(self, mapping: Mapping[Any, Any] | None = None) -> None:
        if mapping is not None and not isinstance(mapping, Mapping):
            raise ValueError(f"the rules must be a dict, not {type(mapping).__name__}")
        self._rules: dict[str, list[_Rule]] = {}
        #: The rules for pages, by the name that becomes the code of what they match.
        self._pages: list[tuple[str, _Rule]] = []
        for key, value in (mapping or {}).items():
            try:
                self._add(key, value)
            except ValueError as error:
                raise ValueError(f"rule {key!r}: {error}") from None

    def __bool__(self) -> bool:
        return bool(self._rules or self._pages)

    def apply(self, diagnosis: Diagnosis, url: str, response: Response | None = None) -> Diagnosis:
        """Apply the rule for the page, else for the code, the problem type or the status."""
        for name, rule in self._pages:
            if rule.covers(url) and rule.matches(response):
                return replace(rule.apply(diagnosis), code=name)
        problem_type = diagnosis.problem.get("type") if diagnosis.problem else None
        for key in (diagnosis.code, problem_type, diagnosis.status):
            for rule in self._rules.get(str(key), ()) if key is not None else ():
                if rule.covers(url):
                    return rule.apply(diagnosis)
        return diagnosis

    def _add(self, key: object, value: object) -> None:
        if isinstance(key, bool) or not isinstance(key, (int, str)) or not str(key).strip():
            raise ValueError("the key must be an error code, a problem type, a status or a name")
        entries = value if isinstance(value, (list, tuple)) else [value]
        if not entries:
            raise ValueError("the list is empty")
        name = key.strip() if isinstance(key, str) else str(int(key))
        rules = self._rules.setdefault(name, [])
        for rule in map(_parse_rule, entries):
            if (rule.text or rule.css) and name.isdecimal():
                raise ValueError("a rule with text or css needs a name as its key, not a number")
            if rule.text or rule.css:
                self._pages.append((name, rule))
            elif any((other.host, other.route) == (rule.host, rule.route) for other in rules):
                raise ValueError(f"it is given twice for {rule.host or 'all hosts'}")
            else:
                rules.append(rule)
        rules.sort(key=lambda rule: (-len(rule.host), -len(rule.route)))


def _is_whole_page(response: Response) -> bool:
    """Anything else lacks every mark: an error, a redirect, or a body that is not in memory."""
    request = response.request
    bodiless = request and (request.method == "HEAD" or request.meta.get("body_file"))
    return response.status == 200 and not bodiless and not response.url.endswith("/robots.txt")


def _parse_rule(entry: object) -> _Rule:
    options = {"kind": entry} if isinstance(entry, str) else entry
    if not isinstance(options, Mapping):
        raise ValueError(f"expected a kind, a dict or a list of dicts, not {entry!r}")
    for name in options:
        if name not in _OPTIONS:
            raise ValueError(f"unknown option {name!r}; use {', '.join(_OPTIONS)}")
    kind, wait, host, route = map(options.get, ("kind", "wait", "host", "route"))
    if (name := str(kind).strip().lower()) not in list(Kind):
        raise ValueError(f"kind must be one of {', '.join(Kind)}, not {kind!r}")
    if wait is not None and duration(wait) is None:
        raise ValueError(f"wait must be from 0 to {MAX_SECONDS:.0f} seconds, not {wait!r}")
    if host is not None and not (isinstance(host, str) and _HOST_NAME.fullmatch(host.lower())):
        raise ValueError(
            f"host must be a name such as 'api.example.com', with no scheme, port or wildcard, "
            f"not {host!r}"
        )
    if "route" in options and not (isinstance(route, str) and route[:1] in ("", "/")):
        raise ValueError(f"route must be a path such as '/product/*', not {route!r}")
    mark = {name: options[name] for name in ("text", "css", "missing") if name in options}
    if mark:
        _check_mark(mark, is_narrowed=bool(host or route))
    # Scrapy keeps the hosts of URLs in their ASCII form.
    host = (host or "").lower().encode("idna").decode()
    return _Rule(Kind(name), duration(wait), host, route or "", **mark)


def _check_mark(mark: Mapping[str, Any], *, is_narrowed: bool) -> None:
    if ("text" in mark) == ("css" in mark):
        raise ValueError("give either text or css")
    name = "css" if "css" in mark else "text"
    if not isinstance(value := mark[name], str) or not value.strip():
        raise ValueError(f"{name} must be a string that is not blank, not {value!r}")
    if not isinstance(missing := mark.get("missing", False), bool):
        raise ValueError(f"missing must be True or False, not {missing!r}")
    if missing and not is_narrowed:
        raise ValueError("a rule for what is missing needs a host or a route")
    try:
        Selector(text="").css(mark.get("css", "*"))
    except Exception as error:  # Those of cssselect and of lxml have no base in common.
        raise ValueError(f"{value!r} is not a CSS selector: {error}") from None

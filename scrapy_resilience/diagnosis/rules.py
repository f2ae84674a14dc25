"""The user's own reading of error codes, problem types and statuses: RESILIENCE_RULES."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from scrapy_resilience.diagnosis.model import (
    Diagnosis,
    Kind,
    is_unprocessed,
    states_a_reset,
)
from scrapy_resilience.diagnosis.values import MAX_SECONDS, duration, host_of, in_domain

_OPTIONS = ("kind", "wait", "host")
_HOST_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\]")


@dataclass(frozen=True, slots=True)
class _Rule:
    kind: Kind
    wait: float | None
    #: Empty for every host.
    host: str

    def apply(self, diagnosis: Diagnosis) -> Diagnosis:
        wait, assumed = diagnosis.retry_after, diagnosis.wait_assumed
        if self.wait is not None and not _names_a_wait(diagnosis):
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
        for key, value in (mapping or {}).items():
            try:
                self._add(key, value)
            except ValueError as error:
                raise ValueError(f"rule {key!r}: {error}") from None

    def __bool__(self) -> bool:
        return bool(self._rules)

    def apply(self, diagnosis: Diagnosis, url: str) -> Diagnosis:
        """Apply the rule for the code, else for the problem type, else for the status."""
        problem_type = diagnosis.problem.get("type") if diagnosis.problem else None
        for key in (diagnosis.code, problem_type, diagnosis.status):
            for rule in self._rules.get(str(key), ()) if key is not None else ():
                if not rule.host or in_domain(host_of(url), rule.host):
                    return rule.apply(diagnosis)
        return diagnosis

    def _add(self, key: object, value: object) -> None:
        if isinstance(key, bool) or not isinstance(key, (int, str)) or not str(key).strip():
            raise ValueError("the key must be an error code, a problem type or a status")
        entries = value if isinstance(value, (list, tuple)) else [value]
        if not entries:
            raise ValueError("the list is empty")
        rules = self._rules.setdefault(key.strip() if isinstance(key, str) else str(int(key)), [])
        for rule in map(_parse_rule, entries):
            if any(other.host == rule.host for other in rules):
                raise ValueError(f"it is given twice for {rule.host or 'all hosts'}")
            rules.append(rule)
        rules.sort(key=lambda rule: -len(rule.host))


def _names_a_wait(diagnosis: Diagnosis) -> bool:
    if diagnosis.retry_after is not None and not diagnosis.wait_assumed:
        return True
    return states_a_reset(diagnosis.windows)


def _parse_rule(entry: object) -> _Rule:
    options = {"kind": entry} if isinstance(entry, str) else entry
    if not isinstance(options, Mapping):
        raise ValueError(f"expected a kind, a dict or a list of dicts, not {entry!r}")
    for name in options:
        if name not in _OPTIONS:
            raise ValueError(f"unknown option {name!r}; use {', '.join(_OPTIONS)}")
    try:
        kind = Kind(str(options.get("kind")).strip().lower())
    except ValueError:
        raise ValueError(
            f"kind must be one of {', '.join(Kind)}, not {options.get('kind')!r}"
        ) from None
    return _Rule(kind, _parse_wait(options.get("wait")), _parse_host(options.get("host")))


def _parse_wait(wait: object) -> float | None:
    seconds = duration(wait)
    if wait is not None and seconds is None:
        raise ValueError(f"wait must be from 0 to {MAX_SECONDS:.0f} seconds, not {wait!r}")
    return seconds


def _parse_host(host: object) -> str:
    if host is None:
        return ""
    if not isinstance(host, str) or not _HOST_NAME.fullmatch(host.lower()):
        raise ValueError(
            f"host must be a name such as 'api.example.com', with no scheme, port or wildcard, "
            f"not {host!r}"
        )
    # Scrapy keeps the hosts of URLs in their ASCII form.
    return host.lower().encode("idna").decode()

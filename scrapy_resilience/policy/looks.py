"""Naming what is wrong or odd about an answer, so that answers that look alike are judged alike.

No word list could know every site's block page. But it is far shorter than the pages that it
stands in for, or it is the same for different URLs, or a redirect leads to it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import Diagnosis, Kind
from scrapy_resilience.policy.exchange import Answer

#: A page this many times shorter than its route's usual one is odd.
SHORT = 6
#: Beside pages as small as this, nothing is.
SMALL = 300
#: Lengths that differ by less than this share are alike.
ALIKE = 0.25
#: The latest bodies and redirect targets among which a repeat is noticed.
RECENT = 8
#: Different bodies in a row, after which a repeat is odd.
VARIED = 4
MAX_NOTICES = 8
#: How the symptoms begin that plain Scrapy would not take for failures.
PAGE, REDIRECT = "page of ", "redirect to "


@dataclass(slots=True)
class Looks:
    #: The usual length of a page, by route and under "" for all.
    sizes: dict[str, float] = field(default_factory=dict)
    digests: list[int] = field(default_factory=list)
    #: Bodies in a row that were unlike the recent ones.
    varied: int = 0
    #: Bodies that different URLs have shared.
    shared: list[int] = field(default_factory=list)

    def of_page(self, route: str, size: int, digest: int, *, overtaking: bool) -> str:
        if overtaking and digest in self.digests:
            return f"{PAGE}{_rough(size)}"
        usual = self.sizes.get(route) or self.sizes.get("", 0.0)
        if usual <= SMALL and abs(size - usual) < usual * ALIKE:
            return ""  # a count or a flag has few values, so they repeat
        repeated = digest in self.shared or (self.varied >= VARIED and digest in self.digests)
        return f"{PAGE}{_rough(size)}" if repeated or size * SHORT < usual > SMALL else ""

    def is_repeat(self, digest: int) -> bool:
        return digest in self.digests or digest in self.shared

    def passed(self, route: str, size: int, digest: int) -> None:
        sizes = self.sizes
        for name in (route, ""):
            usual = sizes.get(name, size)
            sizes[name] = usual + ((size if size < 4 * usual else 4 * usual) - usual) / 8
        self.varied = 0 if digest in self.digests else self.varied + 1
        self._remember(digest)

    def accepted(self, route: str, size: int) -> None:
        """A short page was the page's own."""
        usual = self.sizes.get(route, size)
        self.sizes[route] = usual + (size - usual) / 8

    def suspected(self, digest: int) -> None:
        if digest in self.digests and digest not in self.shared:
            self.shared = [*self.shared[1 - MAX_NOTICES :], digest]
        self._remember(digest)

    def _remember(self, digest: int) -> None:
        self.digests.append(digest)
        if len(self.digests) > RECENT:
            del self.digests[0]


def of_redirect(place: str) -> str:
    return f"{REDIRECT}{place}"


def of_failure(diagnosis: Diagnosis, size: int) -> str:
    if diagnosis.status is None:
        return "timeout" if diagnosis.timed_out else str(diagnosis.code)
    return f"{diagnosis.status} {diagnosis.kind} of {_rough(size)}"


def is_soft(symptom: str) -> bool:
    """Plain Scrapy would go on with this answer, and it may well be the page's own."""
    return symptom.startswith((PAGE, REDIRECT))


def _rough(size: int) -> str:
    return f"under {1 << max(size.bit_length(), 6)} bytes"


def is_outage(answer: Answer) -> bool:
    """It looks like a fault of the site's or of our credentials', and not like a limit."""
    diagnosis = answer.diagnosis
    if answer.leads_to:
        return answer.leads_to != "block"
    return diagnosis.kind is Kind.TRANSIENT or diagnosis.status in (401, 404)

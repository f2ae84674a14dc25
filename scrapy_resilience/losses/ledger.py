"""Where the watchers report what they find."""

from __future__ import annotations

from weakref import WeakSet

from scrapy import Request
from scrapy.crawler import Crawler

from scrapy_resilience.crawl.extension import Core, state
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.losses.gaps import Gap, GapKind
from scrapy_resilience.losses.injection import Injections
from scrapy_resilience.losses.snapshots import Snapshots
from scrapy_resilience.signals import Outcome


class Ledger:
    def __init__(self, crawler: Crawler) -> None:
        assert crawler.stats is not None
        self._stats = crawler.stats
        self.reporter = Core.of(crawler).reporter
        #: The first of each kind.
        self.gaps: dict[GapKind, Gap] = {}
        self.injections = Injections(crawler)
        self.snapshots = Snapshots(self.injections)
        self._unscraped: WeakSet[Request] = WeakSet()

    def stat(self, name: str) -> int:
        return int(self._stats.get_value(name) or 0)

    def gap(self, kind: GapKind, text: str, error: BaseException | None = None) -> None:
        if kind not in self.gaps:
            self.gaps[kind] = Gap(text, message_of(error) if error else "")
            self.reporter.count(f"gaps/{kind}")

    def unrecorded(self, count: int, why: str) -> None:
        if count > 0:
            earlier = self.gaps.pop(GapKind.UNRECORDED, None)
            requests = "1 request is" if count == 1 else f"{count:,} requests are"
            text = f"{requests} missing and unrecorded: {why}."
            self.gaps[GapKind.UNRECORDED] = Gap(f"{earlier.text} {text}" if earlier else text)

    def unscraped(self, request: Request, diagnosis: Diagnosis, *, answered: bool = True) -> None:
        """Record a request whose items did not all arrive, unless it is lost already."""
        lost = self.reporter.is_lost(request) or "detour" in state.of(request)
        if lost or request in self._unscraped:
            return
        self._unscraped.add(request)
        if answered and self.stat("resilience/delivered"):
            self.reporter.count("delivered", -1)
        # A copy, because the callback may still be passing the original's meta on to its links.
        self.reporter.lost(self.snapshots.restored(request), None, diagnosis, Outcome.UNSCRAPED)


def message_of(error: object) -> str:
    try:
        return str(error)
    except Exception:  # The user's own exception class may raise anything.
        return ""


def raised(who: str, error: BaseException) -> Diagnosis:
    name = type(error).__name__
    detail = f"{who} raised {name}: {message_of(error)}".removesuffix(": ")
    return Diagnosis(kind=Kind.PERMANENT, code=name, detail=detail)

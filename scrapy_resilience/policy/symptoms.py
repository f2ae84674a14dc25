"""Does this kind of failure heal? It is counted from retries, by route and for the whole scope."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from scrapy_resilience.bounded import trim

#: Pages that must fail again for a symptom to be their own, and the share that may heal.
SAMPLES, HEALING = 3, 0.15
#: A page counts in full where no more than this share of requests fail. Above, it may be chance.
RARE = 0.1
#: Before any page has arrived, one failure in this many is put down to chance.
PRIOR_PAGES = 10
#: Shares are judged by about the last fifty, and are never taken for more than this.
MEMORY, MOST_CHANCE = 0.98, 0.85
#: What was concluded is tested again once a symptom has been seen this many times as often, and
#: so many more.
RETRIAL_FACTOR, RETRIAL_AFTER = 4, 100
TOO_SOON = 0.25
MAX_SYMPTOMS = 128
#: Stands for all routes together.
ANY = ""


@dataclass(slots=True)
class Symptom:
    seen: int = 0
    #: Pages that passed on a retry, and that failed again, while the site was open.
    healed: float = 0.0
    stayed: float = 0.0
    #: Retries that are out to find that out, and when the latest left.
    samples: int = 0
    sampled_at: float = 0.0
    #: It has been the look of a closure that lasted, or of a limit.
    closes: bool = False
    #: A long run of it has been waited for in vain.
    outlasted: bool = False
    #: How often it must have been seen to be sampled again, and to be tried as a limit again.
    resample_at: int = 0
    chance_until: int = 0

    @property
    def heals(self) -> bool:
        return self.healed > HEALING * (self.healed + self.stayed)

    @property
    def is_own(self) -> bool:
        return self.stayed >= SAMPLES and not self.heals

    @property
    def retrial(self) -> int:
        return RETRIAL_FACTOR * self.seen + RETRIAL_AFTER


_UNKNOWN = Symptom()


@dataclass(slots=True)
class Symptoms:
    known: dict[tuple[str, str], Symptom] = field(default_factory=dict)
    #: Recent pages that have arrived, those of them that had failed by chance, and recent failures.
    pages: float = 0.0
    mishaps: float = 0.0
    failures: float = 0.0

    def of(self, route: str, symptom: str) -> Symptom:
        """To read."""
        return self.known.get((route, symptom), _UNKNOWN)

    def entry(self, route: str, symptom: str) -> Symptom:
        """To change."""
        if (route, symptom) not in self.known:
            trim(self.known, MAX_SYMPTOMS - 1)
            self.known[route, symptom] = Symptom()
        return self.known[route, symptom]

    def _both(self, route: str, symptom: str) -> list[Symptom]:
        return [self.entry(name, symptom) for name in {route, ANY}]

    def heals(self, route: str, symptom: str) -> bool:
        own = self.of(route, symptom)
        return own.heals or (not own.is_own and self.of(ANY, symptom).heals)

    def is_own(self, route: str, symptom: str, *, route_works: bool) -> bool:
        """What the pages of other routes answer says nothing of one that has always worked."""
        own = self.of(route, symptom)
        return own.is_own or (not (route_works or own.heals) and self.of(ANY, symptom).is_own)

    def closes(self, route: str, symptom: str) -> bool:
        return self.of(route, symptom).closes or self.of(ANY, symptom).closes

    def failed(self, symptom: str, *, in_closure: bool) -> None:
        self.entry(ANY, symptom).seen += 1
        self.failures += not in_closure

    def arrived(self, route: str, healed_of: str, tries: int) -> None:
        """A page has arrived, perhaps after a failure that no closure explains."""
        self.pages, self.failures = MEMORY * self.pages + 1, MEMORY * self.failures
        self.mishaps = MEMORY * self.mishaps + bool(healed_of)
        for symptom in self._both(route, healed_of) if healed_of else ():
            # One that has healed only later shows that the others may have been tried too soon.
            symptom.stayed *= MEMORY if tries < 2 else TOO_SOON
            symptom.healed, symptom.samples = MEMORY * symptom.healed + 1, 0

    def reopened(self, route: str, symptom: str) -> None:
        """It has healed as a closure ended, so the pages that failed again may have met others."""
        for entry in self._both(route, symptom):
            entry.stayed *= TOO_SOON

    def failed_again(self, route: str, symptom: str) -> None:
        share = self.failures / (self.failures + self.pages + PRIOR_PAGES)
        self.stayed(route, symptom, math.log(min(max(share, RARE), MOST_CHANCE), RARE))

    def stayed(self, route: str, symptom: str, weight: float = 1.0) -> None:
        for entry in self._both(route, symptom):
            entry.stayed, entry.healed = entry.stayed + weight, entry.healed * MEMORY**weight
            entry.samples = max(0, entry.samples - 1)

    @property
    def chance(self) -> float:
        """The odds that a good page fails."""
        return min(MOST_CHANCE, (self.mishaps + 1) / (self.pages + PRIOR_PAGES))

    @property
    def are_rife(self) -> bool:
        """Pages keep arriving, amid so many failures that one more shows nothing."""
        return self.failures > 2 * self.pages > 2 * PRIOR_PAGES

    def run_beyond(self, odds: float) -> int:
        """The shortest run of failures that chance gives at less than these odds."""
        return math.ceil(math.log(odds) / math.log(self.chance))

    def may_sample(self, symptom: str) -> bool:
        entry = self.of(ANY, symptom)
        if entry.is_own:
            return entry.seen >= entry.resample_at
        return entry.stayed + entry.samples < SAMPLES or not entry.samples

    def sampled(self, symptom: str, now: float) -> None:
        entry = self.entry(ANY, symptom)
        entry.samples, entry.sampled_at, entry.resample_at = entry.samples + 1, now, entry.retrial

    def put_down_to_chance(self, symptom: str) -> None:
        for (_, name), entry in self.known.items():
            entry.closes &= name != symptom
        entry = self.entry(ANY, symptom)
        entry.chance_until, entry.healed = entry.retrial, entry.healed + 1

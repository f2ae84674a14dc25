"""Reading ``Crawl-delay`` from the robots.txt files that Scrapy fetches."""

from __future__ import annotations

import logging
from dataclasses import dataclass

from protego import Protego
from scrapy import Request
from scrapy.http import Response

from scrapy_resilience import settings
from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl import state
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.places import place_of

#: At one page in more seconds than this, no crawl would end.
LONGEST_DELAY = 60.0
#: Origins whose files are kept. One that is dropped keeps its delay.
MAX_FILES = 10_000


@dataclass(slots=True)
class RobotsFile:
    rules: Protego
    #: The agent that was looked up last, and the longest delay of any so far.
    agent: str | None = None
    longest: float = 0.0


class CrawlDelays:
    """An origin has one pace, so it gets the longest delay of the agents that visit it."""

    def __init__(self, controller: Controller) -> None:
        self._controller, values = controller, controller.crawler.settings
        self._obey = settings.CRAWL_DELAY.read(values)
        self._agent: str | None = values.get("ROBOTSTXT_USER_AGENT")
        self._files: dict[str, RobotsFile] = {}
        if self._obey and not values.getbool("ROBOTSTXT_OBEY"):
            raise settings.SettingError("RESILIENCE_CRAWL_DELAY needs ROBOTSTXT_OBEY = True")

    def read(self, request: Request, response: Response) -> None:
        if response.status != 200 or b"crawl-delay" not in response.body.lower():
            return
        if place := place_of(Request(state.first_url(request))):
            rules = Protego.parse(response.body.decode("utf-8-sig", "ignore"))
            self._files.setdefault(place.origin, RobotsFile(rules))
            trim(self._files, MAX_FILES)

    def look_up(self, origin: str, request: Request) -> None:
        """For a request that is about to be admitted, since any middleware may set its agent."""
        if (file := self._files.get(origin)) is None:
            return
        agent = self._agent or (request.headers.get(b"User-Agent") or b"*").decode("latin-1")
        if agent != file.agent:
            file.agent = agent
            if (asked := file.rules.crawl_delay(agent)) and asked > file.longest:
                file.longest = asked
                self._set(origin, asked)

    def _set(self, origin: str, asked: float) -> None:
        delay, reporter = min(asked, LONGEST_DELAY), self._controller.reporter
        if self._obey:
            self._controller.scopes.set_crawl_delay(origin, delay)
        if not self._obey:
            message = (
                "%s asks for a Crawl-delay of %g s. RESILIENCE_CRAWL_DELAY = True keeps to it."
            )
            reporter.say(logging.INFO, message, origin, asked)
        elif delay < asked:
            message = "%s asks for a Crawl-delay of %g s, which is capped at %g s"
            reporter.say(logging.WARNING, message, origin, asked, delay)
        else:
            reporter.say(logging.INFO, "%s gets its Crawl-delay of %g s", origin, delay)

"""Reading ``Crawl-delay`` from the robots.txt files that Scrapy fetches."""

from __future__ import annotations

import logging

from protego import Protego
from scrapy import Request
from scrapy.http import Response

from scrapy_resilience import settings
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.places import place_of

#: At one page in more seconds than this, no crawl would end.
LONGEST_DELAY = 60.0


class CrawlDelays:
    def __init__(self, controller: Controller) -> None:
        self._controller, values = controller, controller.crawler.settings
        self._obey = settings.CRAWL_DELAY.read(values)
        self._agent = values.get("ROBOTSTXT_USER_AGENT") or values.get("USER_AGENT") or "*"
        if self._obey and not values.getbool("ROBOTSTXT_OBEY"):
            raise settings.SettingError("RESILIENCE_CRAWL_DELAY needs ROBOTSTXT_OBEY = True")

    def read(self, request: Request, response: Response) -> None:
        if response.status != 200 or b"crawl-delay" not in response.body.lower():
            return
        asked = Protego.parse(response.body.decode("utf-8-sig", "ignore")).crawl_delay(self._agent)
        first = request.meta.get("redirect_urls", [request.url])[0]
        place = place_of(Request(first))
        if not (place and asked and asked > 0):
            return
        delay, reporter = min(asked, LONGEST_DELAY), self._controller.reporter
        self._controller.scopes.set_crawl_delay(place.origin, delay, obey=self._obey)
        if not self._obey:
            message = (
                "%s asks for a Crawl-delay of %g s. RESILIENCE_CRAWL_DELAY = True keeps to it."
            )
            reporter.say(logging.INFO, message, place.origin, asked)
        elif delay < asked:
            message = "%s asks for a Crawl-delay of %g s, which is capped at %g s"
            reporter.say(logging.WARNING, message, place.origin, asked, delay)
        else:
            reporter.say(logging.INFO, "%s gets its Crawl-delay of %g s", place.origin, delay)

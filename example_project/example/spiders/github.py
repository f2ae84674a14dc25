import math
import os
from collections.abc import AsyncIterator, Iterator
from typing import Any
from urllib.parse import urlencode

from scrapy.crawler import Crawler
from scrapy.http import Request, TextResponse

from ..base import ExampleSpider

MOCK_TOKENS = "demo-token-1 demo-token-2 demo-token-3"
PER_PAGE, MAX_RESULTS = 100, 1000  # the most that GitHub's search gives


class GitHubSpider(ExampleSpider):
    """Counts the watchers of each repository that a search finds. Its requests carry no token."""

    name = "github"
    query = "scrapy"

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> "GitHubSpider":
        # The host is an argument here. With a fixed one, this belongs in settings.py.
        spider = super().from_crawler(crawler, *args, **kwargs)
        tokens = os.environ.get("GITHUB_TOKENS", MOCK_TOKENS).split()
        pool = {"header": "Authorization", "values": [f"Bearer {token}" for token in tokens]}
        crawler.settings.set("RESILIENCE_KEYS", {spider.base_url: pool}, priority="spider")
        return spider

    async def start(self) -> AsyncIterator[Request]:
        yield self.search(page=1)

    def search(self, page: int) -> Request:
        query = urlencode({"q": self.query, "page": page, "per_page": PER_PAGE})
        return Request(self.endpoint(f"/search/repositories?{query}"), cb_kwargs={"page": page})

    def parse(self, response: TextResponse, page: int) -> Iterator[Request]:
        found = response.json()
        for repo in found["items"]:
            yield Request(self.endpoint(f"/repos/{repo['full_name']}"), self.parse_repo)
        if page == 1:
            last = math.ceil(min(found["total_count"], MAX_RESULTS) / PER_PAGE)
            yield from map(self.search, range(2, last + 1))

    def parse_repo(self, response: TextResponse) -> Iterator[dict[str, Any]]:
        repo = response.json()
        yield {"name": repo["full_name"], "watchers": repo["subscribers_count"]}

"""A news site that states no limit, and answers a bare 403 for a while to whoever exceeds it."""

import math
import re
import time
from dataclasses import replace

from .server import Call, Reply, Window, page


class Gazette:
    def __init__(self, window: Window, ban: float, articles: int = 200) -> None:
        self.window = window
        self.ban = ban
        self.articles = articles
        self.bans = 0
        self.banned_until = -math.inf

    def answer(self, call: Call) -> Reply | None:
        article = re.fullmatch(r"/news/(\d+)", call.path)
        if not article and call.path not in ("/news/", "/robots.txt"):
            return None
        if time.monotonic() >= self.banned_until and not self.window.admit():
            self.bans, self.banned_until = self.bans + 1, time.monotonic() + self.ban
        if time.monotonic() < self.banned_until:
            return replace(page("Forbidden"), status=403)
        if call.path == "/robots.txt":
            return Reply(200, "User-agent: *\nAllow: /\n", content_type="text/plain")
        if article:
            return page(f"Article {article[1]}", "<p>All quiet in town.</p>" * 40)
        links = (f'<a href="/news/{number}">{number}</a>' for number in range(self.articles))
        return page("The Gazette", "".join(links))

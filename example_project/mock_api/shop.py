"""A shop whose errors come with status 200, and its orders API, whose tokens expire."""

import re
import secrets
from collections import Counter
from urllib.parse import parse_qs

from .server import KEY, Call, Reply, page


class Shop:
    """Some pages go wrong on the first visit. ``/prices/13`` never has a price."""

    def __init__(self) -> None:
        self.visits: Counter[str] = Counter()

    def answer(self, call: Call) -> Reply | None:
        if not (match := re.fullmatch(r"/(products|prices)/(\d+)", call.path)):
            return None
        section, number = match[1], int(match[2])
        self.visits[call.path] += 1
        stumbles = self.visits[call.path] == 1 and number % 10 == 7
        if section == "products" and stumbles:
            return page("Slow down" if number % 20 == 7 else "Something went wrong")
        if section == "prices" and (stumbles or number == 13):
            return page(f"Product {number}")
        return page(f"Product {number}", f'<p class="price">{number}.99</p>')


class Orders:
    """A token expires after ``token_uses`` requests, so that every crawl sees it happen."""

    def __init__(self, token_uses: int = 40) -> None:
        self.token_uses = token_uses
        self.uses_left: dict[str, int] = {}

    def answer(self, call: Call) -> Reply | None:
        if (call.method, call.path) == ("POST", "/oauth/token"):
            return self.issue_token(call)
        if not (match := re.fullmatch(r"/orders/(\d+)", call.path)):
            return None
        token = call.headers.get("Authorization", "").removeprefix("Bearer ")
        if not self.uses_left.get(token):
            challenge = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
            return Reply(401, {"error": "invalid_token"}, challenge)
        self.uses_left[token] -= 1
        return Reply(200, {"order": int(match[1])})

    def issue_token(self, call: Call) -> Reply:
        if parse_qs(call.body.decode()).get("client_secret") != [KEY]:
            return Reply(401, {"error": "invalid_client"})
        token = secrets.token_urlsafe()
        self.uses_left[token] = self.token_uses
        return Reply(200, {"access_token": token, "token_type": "Bearer"})

"""Healthy sites with state, and a spider that knows how to use them.

A site is a list of sections. Each has a server's side (``answer``) and a spider's side (``start``,
``parse``, ``failed``), which work on separate copies of it. No section depends on another, and the
spider waits where order matters. So its items do not depend on the order of concurrent requests.
"""

import itertools
import json
from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from http.cookies import SimpleCookie
from random import Random
from urllib.parse import parse_qsl, urlsplit

import scrapy
from scrapy.spidermiddlewares.httperror import HttpError

from tests.harness import DROP, Reply
from worlds.messages import Hit
from worlds.sites import html

ORIGIN = "https://shop.example"
MENU = "<nav>" + "<a>Menu item</a>" * 200 + "</nav>"


class Barren(Reply):
    """An answer of which nothing comes: the callback yields nothing, or it leads to a duplicate."""


def page(*facts, filler=MENU, kind=Reply, headers=None, delay=0):
    """The spider makes an item of each fact, and of nothing else."""
    body = html("Shop", filler + "".join(f"<li>{fact}</li>" for fact in facts))
    return kind(200, body, {"Content-Type": "text/html", **(headers or {})}, delay)


def cookies_of(hit):
    return {name: one.value for name, one in SimpleCookie(hit.headers.get("Cookie", "")).items()}


def some(dice, count):
    """Numbers of pages: a few, many, or a run."""
    size = max(1, round(count * dice.choice([0.05, 0.2, 0.4])))
    first = dice.randrange(count - size + 1)
    return frozenset(dice.choice([dice.sample(range(count), size), range(first, first + size)]))


@dataclass
class Section:
    """Pages that are all asked for at once or, if ``chained``, each after the one before."""

    count: int
    chained: bool = False

    route = "page"
    needs_session = False
    #: Set by the site: whether every route is named in the query of one path, as in a wiki.
    one_path = False

    @classmethod
    def drawn(cls, dice):
        return cls(dice.randint(10, 50), dice.random() < 0.3)

    def is_independent(self, route):
        """Whether the spider has several different reads of the route waiting at once."""
        return route == self.route and not self.chained

    def url(self, route, number):
        path = f"/index.php?do={route}&id={number}" if self.one_path else f"/{route}/{number}"
        return ORIGIN + path

    def redirect(self, route, number, kind=Reply, headers=None):
        return kind(302, "", {"Location": self.url(route, number), **(headers or {})})

    def request(self, route, number, **options):
        step = {"route": route, "number": number}
        return scrapy.Request(self.url(route, number), cb_kwargs=step, **options)

    def ask(self, number):
        return self.request(self.route, number)

    def start(self):
        return map(self.ask, range(1 if self.chained else self.count))

    def items(self, response):
        return [{"url": response.url, "fact": one} for one in response.css("li::text").getall()]

    def after(self, number):
        return [self.ask(number + 1)] if self.chained and number + 1 < self.count else []

    def parse(self, response, route, number):
        return self.items(response) + self.after(number)

    def failed(self, failure, route, number):
        return [{"failed": failure.request.url}, *self.after(number)]


@dataclass
class Products(Section):
    """One large template, in which only a name and a live count of viewers differ."""

    #: The number of a page that honestly takes half a minute.
    slow: int | None = None

    route, views = "product", 0

    @classmethod
    def drawn(cls, dice):
        return cls(count := dice.randint(20, 60), slow=dice.choice([None, dice.randrange(count)]))

    def answer(self, hit, route, number):
        self.views += 1
        filler = f"{MENU * 9}<p>{self.views * 37 % 19} people are looking at this</p>"
        name = f"Chair {number}" + "!" * Random(number).randrange(12)
        return page(name, filler=filler, delay=30 * (number == self.slow))


@dataclass
class Odd(Section):
    """Some of its pages are unlike the others."""

    odd: frozenset = frozenset()

    @classmethod
    def drawn(cls, dice):
        return cls(count := dice.randint(20, 70), odd=some(dice, count))

    def answer(self, hit, route, number):
        return self.odd_answer(number) if number in self.odd else page(number)


class Stubs(Odd):
    """They share one short body."""

    route = "article"

    def odd_answer(self, number):
        return page("Sold out", filler="")


class Searches(Odd):
    """They find nothing, under a banner that rotates."""

    route, shown = "find", 0

    def odd_answer(self, number):
        self.shown += 1
        banner = f"<aside>Offer {self.shown % 7} of the day</aside>"
        return page(filler=f"{banner}<p>No results</p>", kind=Barren)


class LoginLinks(Odd):
    """They lead to the one login form, whose token is new each time."""

    route, forms = "wiki", 0

    def odd_answer(self, number):
        return self.redirect("login", 0, Barren)

    def answer(self, hit, route, number):
        if route != "login":
            return super().answer(hit, route, number)
        self.forms += 1
        return page("Sign in", filler=f"<form><input type=password><i>{self.forms}</i></form>")


class LoginLinksWithReturn(LoginLinks):
    """The form's address names the page to return to."""

    route = "issue"

    def odd_answer(self, number):
        return self.redirect("login", number + 1)


@dataclass
class Broken(Odd):
    """They always fail."""

    status: int | str = 500

    route = "record"

    @classmethod
    def drawn(cls, dice):
        status = dice.choice([401, 403, 404, 410, 500, 503, DROP.status])
        return cls(count := dice.randint(20, 50), odd=some(dice, count), status=status)

    def odd_answer(self, number):
        return Reply(self.status, "")


class Writes(Odd):
    """A POST to each stores something. The odd ones then answer 500."""

    route = "entries"

    def is_independent(self, route):
        return False

    def ask(self, number):
        return self.request(self.route, number, method="POST", body=json.dumps({"text": number}))

    def odd_answer(self, number):
        return Reply(500, "")


class CookiePage(Section):
    """Each page first sends its visitor off for a cookie, and that page sends them back."""

    route = "story"

    def ask(self, number):
        # As for start_urls. Otherwise the way back is a duplicate.
        return self.request(self.route, number, dont_filter=True)

    def answer(self, hit, route, number):
        if route == "consent":
            cookie = {"Set-Cookie": f"seen{number}=1; Path=/"}
            return self.redirect(self.route, number, headers=cookie)
        seen = f"seen{number}" in cookies_of(hit)
        return page(number) if seen else self.redirect("consent", number)


@dataclass
class SingleUseLinks(Section):
    used: set = field(default_factory=set, repr=False)

    route = "ticket"

    def answer(self, hit, route, number):
        if number in self.used:
            return page("This link has been used")
        self.used.add(number)
        return page(number, filler="" if number % 9 == 8 else MENU)


@dataclass
class Actions(Section):
    """Each GET puts something in the basket, which the spider reads once all have been answered."""

    basket: Counter = field(default_factory=Counter, repr=False)

    route, needs_session, answered = "pick", True, 0

    def answer(self, hit, route, number):
        if route == "basket":
            return page(*sorted(self.basket.items()))
        self.basket[number] += 1
        return page(filler="Done", kind=Barren)

    def parse(self, response, route, number):
        if route == "basket":
            return self.items(response)
        self.answered += 1
        return [self.request("basket", 0)] if self.answered == self.count else self.after(number)


@dataclass
class Stores(Section):
    """A GET picks the store, by a cookie. The same pages then show its prices."""

    rounds: int = 3

    route, chooser, answered = "price", "store", 0

    @classmethod
    def drawn(cls, dice):
        return cls(dice.randint(4, 15), dice.random() < 0.3, dice.randint(3, 6))

    def choose(self, number):
        cookie = {"Set-Cookie": f"store={number}; Path=/"}
        return page(filler=MENU * (number % 4 != 3), headers=cookie)

    def chosen(self, hit):
        return cookies_of(hit).get("store")

    def answer(self, hit, route, number):
        return self.choose(number) if route == self.chooser else page((self.chosen(hit), number))

    def ask(self, number):
        return self.request(self.route, number, dont_filter=True)

    def start(self):
        return [self.request(self.chooser, 0)]

    def parse(self, response, route, number):
        if route == self.chooser:
            return super().start()
        self.answered += 1
        done, rest = divmod(self.answered, self.count)
        following = [self.request(self.chooser, done)] * (not rest and done < self.rounds)
        return super().parse(response, route, number) + following


class KeptSearches(Stores):
    """A GET keeps the search in the session. The same pages then show its results."""

    route, chooser, needs_session, search = "results", "search", True, None

    def choose(self, number):
        self.search = number
        return page(filler=MENU * (number % 4 != 3))

    def chosen(self, hit):
        return self.search


class Forms(Section):
    """Each GET of the form renews the CSRF token, and only the newest is taken."""

    route, needs_session, token = "form", True, 0

    @classmethod
    def drawn(cls, dice):
        return cls(dice.randint(5, 20), chained=True)

    def answer(self, hit, route, number):
        if route == self.route:
            self.token += 1
            return page(filler=f"{MENU}<form><input name=csrf value={self.token}></form>")
        if hit.body != f"csrf={self.token}".encode():
            return Reply(403, "CSRF verification failed")
        return page(number, filler=MENU * (number % 6 != 5))

    def parse(self, response, route, number):
        if route != self.route:
            return super().parse(response, route, number)
        body = f"csrf={response.css('input::attr(value)').get()}"
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        return [self.request("report", number, method="POST", body=body, headers=form)]


@dataclass
class Scroll(Section):
    """The same request gets the next of ``count`` batches each time, and then an empty one."""

    #: The rows of the last batch. The others have 40.
    last: int = 40
    #: The number of a batch that takes half a minute.
    slow: int | None = None
    #: So many scrolls go side by side.
    slices: int = 1
    positions: Counter = field(default_factory=Counter, repr=False)

    route, method = "feed", "GET"

    @classmethod
    def drawn(cls, dice):
        count = dice.randint(8, 40)
        slow = dice.choice([None, dice.randrange(count)])
        return cls(count, chained=True, last=dice.choice([1, 3, 40]), slow=slow)

    def answer(self, hit, route, number):
        batch = self.positions[number]
        self.positions[number] += 1
        size = 40 if batch < self.count - 1 else self.last if batch < self.count else 0
        rows = [{"id": batch * 40 + n, "text": "Some text. " * 5} for n in range(size)]
        return (Reply if rows else Barren)(200, {"rows": rows}, delay=30 * (batch == self.slow))

    def ask(self, number):
        body = json.dumps({"scroll_id": number}) if self.method == "POST" else ""
        return self.request(self.route, number, method=self.method, body=body, dont_filter=True)

    def start(self):
        return map(self.ask, range(self.slices))

    def parse(self, response, route, number):
        ids = [row["id"] for row in response.json()["rows"]]
        return [{"url": response.url, "batch": ids}, self.ask(number)] if ids else []


class ScrollByPost(Scroll):
    route, method = "_search", "POST"


@dataclass
class ExpiringToken(Section):
    """A token is good for ``lasts`` pages. The errback of a 401 fetches the next."""

    lasts: int = 100
    #: What puts it on a request: the "spider", its "middleware", or the "cookies".
    carrier: str = "spider"
    waiting: list = field(default_factory=list, repr=False)

    route, token, left = "api", 0, 0

    @classmethod
    def drawn(cls, dice):
        carrier = dice.choice(["spider", "middleware", "cookies"])
        return cls(dice.randint(25, 50), dice.random() < 0.4, dice.randint(10, 20), carrier)

    @property
    def secret(self):
        return f"access-token-{self.token:012}"

    def sign(self, request):
        request.headers["Authorization"] = f"Bearer {self.secret}"

    def answer(self, hit, route, number):
        if route == "token":
            self.token, self.left = self.token + 1, self.lasts
            cookie = {"Set-Cookie": f"auth={self.secret}; Path=/"}
            return Reply(200, {"token": self.token}, cookie if self.carrier == "cookies" else {})
        shown = hit.headers.get("Authorization", "").removeprefix("Bearer ")
        if cookies_of(hit).get("auth", shown) != self.secret or not self.left:
            return Reply(401, {"error": "invalid_token"})
        self.left -= 1
        return page(number)

    def ask(self, number):
        meta = {"token": self.token, "sign": self.carrier == "middleware"}
        request = self.request(self.route, number, meta=meta, dont_filter=True)
        if self.carrier == "spider":
            self.sign(request)
        return request

    def renewal(self):
        return self.request("token", 0, method="POST", dont_filter=True)

    def start(self):
        self.waiting = list(range(1 if self.chained else self.count))
        return [self.renewal()]

    def parse(self, response, route, number):
        if route != "token":
            return super().parse(response, route, number)
        self.token, waiting, self.waiting = response.json()["token"], self.waiting, []
        return map(self.ask, waiting)

    def failed(self, failure, route, number):
        if not failure.check(HttpError) or failure.value.response.status != 401:
            return super().failed(failure, route, number)
        if failure.request.meta["token"] != self.token:
            return [self.ask(number)]
        self.waiting.append(number)
        return [self.renewal()] * (len(self.waiting) == 1)


class Signing:
    """The project's downloader middleware."""

    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def process_request(self, request):
        if request.meta.get("sign"):
            self.crawler.spider.sections[request.cb_kwargs["index"]].sign(request)


#: Each kind of section, with its routes besides its own.
SECTIONS = {
    Products: [],
    Stubs: [],
    Searches: [],
    LoginLinks: ["login"],
    LoginLinksWithReturn: ["login"],
    Broken: [],
    Writes: [],
    CookiePage: ["consent"],
    SingleUseLinks: [],
    Actions: ["basket"],
    Stores: ["store"],
    KeptSearches: ["search"],
    Forms: ["report"],
    Scroll: [],
    ScrollByPost: [],
    ExpiringToken: ["token"],
}


@dataclass
class Shop:
    """What a site is like, and how it is crawled."""

    sections: list
    #: The spider's first page opens a session even if no section needs one.
    session: bool = False
    one_path: bool = False
    #: What robots.txt disallows, if the crawl obeys it.
    disallowed: str | None = None
    seconds: float = 0.1
    concurrency: int = 8

    def __post_init__(self):
        self.session |= any(section.needs_session for section in self.sections)
        for section in self.sections:
            section.one_path = self.one_path

    @classmethod
    def drawn(cls, seed):
        """Consecutive seeds go through every kind of section."""
        dice, kinds = Random(seed), list(SECTIONS)
        first = kinds.pop(seed % len(kinds))
        chosen = [first, *dice.sample(kinds, dice.randint(0, 3))]
        # There is one login form.
        logins = [kind for kind in chosen if issubclass(kind, LoginLinks)]
        return cls(
            [kind.drawn(dice) for kind in chosen if kind not in logins[1:]],
            session=dice.random() < 0.3,
            one_path=dice.random() < 0.25,
            disallowed=dice.choice([None, None, None, "/admin", "/$"]),
            seconds=dice.choice([0.02, 0.1, 0.5]),
            concurrency=dice.choice([1, 4, 8, 8, 16]),
        )

    @property
    def settings(self):
        return {
            "CONCURRENT_REQUESTS_PER_DOMAIN": self.concurrency,
            "DOWNLOADER_MIDDLEWARES": {Signing: 543},
            "ROBOTSTXT_OBEY": self.disallowed is not None,
        }


@dataclass
class Exchange:
    hit: Hit
    route: str
    independent: bool = False
    barren: bool = False


class Server:
    """Each session has a state of its own. The front page, like the first, opens a new one."""

    def __init__(self, shop):
        self.shop, self.log = shop, []
        self.states = defaultdict(lambda: deepcopy(shop.sections))
        self.sessions = itertools.count(1)

    def __call__(self, hit):
        query = dict(parse_qsl(urlsplit(hit.path).query))
        self.log.append(exchange := Exchange(hit, query.get("do", hit.bare_path.split("/")[1])))
        reply = self.answer(exchange, int(query.get("id", hit.number)))
        exchange.barren = isinstance(reply, Barren)
        reply.delay += self.shop.seconds
        return reply

    def answer(self, exchange, number):
        hit, route = exchange.hit, exchange.route
        if route == "robots.txt":
            return Reply(200, f"User-agent: *\nDisallow: {self.shop.disallowed or ''}\n")
        if route in ("", "welcome"):
            cookie = {"Set-Cookie": f"sessionid={next(self.sessions)}; Path=/"}
            return page(headers=cookie if self.shop.session else None)
        for section in self.states[cookies_of(hit).get("sessionid")]:
            if route in (section.route, *SECTIONS[type(section)]):
                exchange.independent = section.is_independent(route)
                return section.answer(hit, route, number)
        return Reply(404, "")


class Visitor(scrapy.Spider):
    name = "visitor"
    sections = ()

    async def start(self):
        yield scrapy.Request(f"{ORIGIN}/welcome", self.welcome)

    def welcome(self, response):
        for index, section in enumerate(self.sections):
            yield from self.routed(index, section.start())

    def parse(self, response, index, **step):
        yield from self.routed(index, self.sections[index].parse(response, **step))

    def failed(self, failure):
        step = dict(failure.request.cb_kwargs)
        index = step.pop("index")
        yield from self.routed(index, self.sections[index].failed(failure, **step))

    def routed(self, index, output):
        for one in output:
            if isinstance(one, scrapy.Request):
                one.cb_kwargs["index"], one.errback = index, self.failed
            yield one

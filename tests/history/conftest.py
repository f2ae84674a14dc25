import pytest

from tests.harness import Reply
from tests.journal.conftest import project as journal_project  # noqa: F401

PASSWORD = "plum-orchard"


def html(body, status=200, **headers):
    return Reply(status, f"<html>{body}</html>", {"Content-Type": "text/html", **headers})


class Shop:
    """A front page that links to products and reviews. ``pages`` overrides any path's answer."""

    def __init__(self, serve):
        self.site = serve(self.answer, host="shop.example")
        self.url, self.hits = self.site.url, self.site.hits
        self.products, self.reviews = 10, 2
        self.name_tag, self.price_tag, self.link_class = "h1", "b", "link"
        self.pages = {}
        self.password, self.sessions = None, set()

    def answer(self, hit):
        if hit.bare_path == "/login":
            return self.log_in(hit)
        if self.password and hit.headers["Cookie"] not in self.sessions:
            return html('<h2>Login required</h2><a class="login" href="/login"></a>')
        if hit.path in self.pages:
            return self.pages[hit.path]
        if hit.path == "/":
            links = [f"/product/{n}" for n in range(self.products)]
            links += [f"/review/{n}" for n in range(self.reviews)]
            return html("".join(f'<a class="{self.link_class}" href="{to}"></a>' for to in links))
        name, price = (self.name_tag, self.price_tag) if hit.route == "product" else ("h1", "b")
        words = f"{hit.route} no. {hit.number}"
        return html(f"<{name}>{words}</{name}><{price}>{hit.number}.50</{price}>")

    def log_in(self, hit):
        if hit.method == "GET":
            self.token = f"tok{hit.index}x{int(hit.time)}"
            return html(f'<input name="csrf" value="{self.token}">')
        if hit.body.decode() != f"user=ann&password={self.password}&csrf={self.token}":
            return html("Wrong password")
        self.sessions.add(session := f"sid=s3ss10n{hit.index}x{int(hit.time)}")
        return html("", 302, **{"Set-Cookie": session, "Location": "/"})

    def sent(self):
        paths = sorted(hit.path for hit in self.hits)
        self.hits.clear()
        return paths


@pytest.fixture
def shop(serve):
    return Shop(serve)


@pytest.fixture
def project(journal_project):  # noqa: F811
    journal_project.configure(SPIDER_MODULES=["tests.history.spiders"])
    return journal_project


@pytest.fixture
def night(project, shop, network):
    """Crawl the shop on the next night."""

    def crawl(*options, spider="shop", **arguments):
        network.sleep(86400)
        result = project.crawl(spider, *options, base=shop.url, **arguments)
        shop.sent()
        return result

    return crawl


def products(count, first=0):
    return sorted(f"/product/{n}" for n in range(first, count))


def paths(*results):
    return sorted(item["path"] for result in results for item in result.items)

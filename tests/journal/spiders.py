import gc
import io
import json
import weakref
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import scrapy
from scrapy import Request
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import DropItem
from scrapy.exporters import JsonLinesItemExporter
from scrapy.http import JsonRequest, Response
from scrapy.linkextractors import LinkExtractor
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.spiders import CrawlSpider, Rule

from worlds.handler import sleep


def path_of(response):
    return urlsplit(response.url).path


class Links(scrapy.Spider):
    """Starts at ``paths``, and follows the links of each page."""

    name = "links"
    paths = "/"
    query = ""

    async def start(self):
        for path in self.paths.split(","):
            yield Request(self.base + path + self.query)

    def parse(self, response):
        if Path("callback-is-broken").exists():
            raise ValueError("no price")
        yield {"path": path_of(response)}
        for link in response.text.split():
            if link.startswith("/"):
                yield Request(self.base + link + self.query, meta=response.meta)

    def closed(self, reason):
        Path("reason").write_text(reason)


@dataclass
class Product:
    name: str
    price: int | None = None


class Orders(scrapy.Spider):
    name = "orders"

    async def start(self):
        yield JsonRequest(
            f"{self.base}/order",
            data={"n": "名"},
            headers={"Accept-Language": "zh"},
            callback=self.ordered,
            errback=self.refused,
            meta={"note": ("a", 1)},
            cb_kwargs={"product": Product("tea")},
        )
        yield Request(f"{self.base}/lambda", callback=lambda response: None)

    def ordered(self, response, product):
        product.price = 3
        yield {"product": repr(product), "note": repr(response.meta["note"])}

    def refused(self, failure):
        yield {"refused": failure.request.cb_kwargs["product"].name}


class Keys(scrapy.Spider):
    """Puts a credential, made from ``key``, wherever one can be. Each page leads to one more."""

    name = "keys"

    def requests(self, page):
        url, key = f"{self.base}/{page}", self.key
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        part = f'--b\r\nContent-Disposition: form-data; name="secret"\r\n\r\n{key}-part\r\n--b--'
        yield Request(f"{url}/bearer", headers={"Authorization": f"Bearer {key}-bearer"})
        yield Request(f"{url}/header", headers={"X-Odd": f"{key}-odd"})
        yield Request(f"{url}/cookie", cookies={"login": f"{key}-cookie"}, meta={"cookiejar": 1})
        yield Request(f"{url}/query?{urlencode({'api_key': f'{key}/+q', 'pageToken': page})}")
        yield Request(f"{url}/weak?key={key}-weak")
        yield Request(f"{url}/path/{self.settings['SHOP_API_KEY']}")
        yield Request(f"{url}/form", method="PUT", headers=form, body=f"a=1&password={key}-form")
        yield Request(f"{url}/multipart", method="PUT", body=part)
        yield JsonRequest(f"{url}/json", method="PUT", data={"a": {"apiKey": f'{key}"json'}})
        yield Request(f"{url}/basic", meta={"http_user": "me", "http_pass": f"{key}-basic"})
        yield Request(f"{url}/meta", meta={"api": {"access_token": f"{key}-meta"}})
        yield Request(f"{url}/kwargs", cb_kwargs={"secret": f"{key}-kwargs"})
        proxy = self.base.replace("//", f"//me:{key}-proxy@")
        yield Request(f"{url}/proxy", meta={"proxy": proxy})

    async def start(self):
        for request in self.requests("first"):
            yield request

    def parse(self, response, secret=None):
        yield {"path": path_of(response), "kept": secret or response.meta.get("api")}
        if path_of(response) == "/first/query":
            yield from self.requests("second")


class Login(scrapy.Spider):
    """Its start request carries none of the credentials that the later ones do."""

    name = "login"

    async def start(self):
        body = json.dumps({"password": "open-sesame-1"})
        yield Request(f"{self.base}/login", self.logged_in, "POST", body=body)

    def logged_in(self, response):
        token = response.text
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        for n in range(3):
            yield Request(f"{self.base}/data/{n}", headers=headers, cb_kwargs={"token": token})

    def parse(self, response, token):
        yield {"path": path_of(response), "token": token}


class Renewing(Login):
    name = "renewing"

    async def resilience_authorize(self, request):
        with Path("renewals").open("a") as file:
            file.write("x")
        request.headers["Authorization"] = "Bearer renewed-token-2"


class Tokens(scrapy.Spider):
    """Pages by a parameter that is called ``token``."""

    name = "tokens"

    async def start(self):
        yield Request(f"{self.base}/list?token=first-page-cursor")

    def parse(self, response):
        yield Request(f"{self.base}/more?token=second-page-cursor", self.parse_more)

    def parse_more(self, response):
        yield {"url": response.url}


class Signing:
    def process_request(self, request):
        if key := self.crawler.settings["SIGN_WITH"]:
            request.headers["X-Api-Key"] = key[::-1]

    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.crawler = crawler
        return middleware


class Site(CrawlSpider):
    name = "site"

    def __init__(self, base, edited=False):
        self.start_urls = [f"{base}/"]
        self.rules = [
            Rule(LinkExtractor(allow="/list"), "parse_list", follow=True),
            Rule(LinkExtractor(allow="/item"), "parse_item", follow=True),
        ][:: -1 if edited else 1]
        super().__init__()

    def parse_list(self, response):
        yield {"list": path_of(response)}

    def parse_item(self, response):
        yield {"item": path_of(response)}


class Exporting(Links):
    name = "exporting"
    custom_settings = {"JOBDIR": "job"}

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        crawler.settings["FEEDS"]["nightly.jsonl"] = {"format": "jsonlines", "overwrite": True}
        return super().from_crawler(crawler, **arguments)


class Rebuild:
    def open_spider(self):
        Path("table-dropped").touch()

    def process_item(self, item):
        return item


class RebuildAddon:
    def update_settings(self, settings):
        settings["ITEM_PIPELINES"][Rebuild] = 1


class Accounts(scrapy.Spider):
    name = "accounts"

    async def start(self):
        yield Request(f"{self.base}/", headers={"X-Api-Key": "key-of-the-admin"})

    def parse(self, response):
        yield Request(f"{self.base}/mine", headers={"X-Api-Key": response.text})


STORE_HEADERS = {"X-Store": "store-berlin-7"}


class Constants(scrapy.Spider):
    """Only its links have headers, from places whose names suggest no credential."""

    name = "constants"

    async def start(self):
        yield Request(self.base)

    def parse(self, response):
        headers = {**STORE_HEADERS, "Authorization": f"Bearer {self.k}"}
        yield Request(f"{self.base}/stock?api_key={self.k}", self.stock, headers=headers)

    def stock(self, response):
        yield {"path": path_of(response)}


class Awaiting(scrapy.Spider):
    """Logs in from ``start()``, and takes each page only on a retry of its own."""

    name = "awaiting"
    custom_settings = {"RETRY_TIMES": 1}

    async def start(self):
        token = (await Request(f"{self.base}/login")).text
        yield Request(f"{self.base}/token", headers={"authorization": f"Bearer {token}"})
        for base, user in ((self.base, "ann"), (self.base, "bob"), (self.other, "moved")):
            yield Request(f"{base}/{user}".replace("//", f"//{user}:{self.key}%2F{user}@"))
        yield Request(f"{self.base}/file", meta={"body_file": "file.bin", "delay": 0.01})

    async def parse(self, response):
        if "retry_times" in response.meta:
            await Request(f"{self.base}/detail")
            yield {"path": path_of(response)}
        else:
            yield get_retry_request(response.request, spider=self)


class Carrying(scrapy.Spider):
    name = "carrying"

    async def start(self):
        page = Response(self.base)
        self.page = weakref.ref(page)
        yield Request(f"{self.base}/gone", meta={"page": page})

    def closed(self, reason):
        gc.collect()
        Path("alive").write_text(str(self.page() is not None))


class Noting(Links):
    """Sets stats as the core does."""

    name = "noting"
    #: By its name it says nothing of what is crawled.
    _stats = "{}"

    def closed(self, reason):
        for name, value in json.loads(self._stats).items():
            self.crawler.stats.set_value(f"resilience/{name}", value)


def is_broken(part, path=""):
    """A test breaks a part, for one page or for all, by listing it in the file ``broken``."""
    broken = Path("broken").read_text().splitlines() if Path("broken").exists() else []
    return f"{part} {path}".strip() in broken


def fail_if_broken(part, path=""):
    if is_broken(part, path):
        raise RuntimeError(f"{part} is broken")


class Fragile(scrapy.Spider):
    """Each page gives two items, and follows its links between them. Any part can be broken."""

    name = "fragile"
    paths = "/"
    custom_settings = {
        "ITEM_PIPELINES": {"tests.journal.spiders.FragilePipeline": 1},
        "FEED_EXPORTERS": {"jsonl": "tests.journal.spiders.FragileExporter"},
    }

    def __init__(self, **arguments):
        fail_if_broken("init")
        super().__init__(**arguments)

    async def start(self):
        for path in self.paths.split(","):
            fail_if_broken("start", path)
            yield {"path": path, "n": 0} if path == "item" else Request(self.base + path)

    def parse(self, response):
        path = path_of(response)
        if is_broken("retry", path):
            yield get_retry_request(response.request, spider=self, reason="empty")
            return
        yield {"path": path, "n": 0}
        fail_if_broken("callback", path)
        for link in response.text.split():
            if link.startswith("/"):
                yield Request(self.base + link, meta=response.meta)
        yield {"path": path, "n": 1}


class FragilePipeline:
    def open_spider(self):
        fail_if_broken("open")

    def process_item(self, item):
        if is_broken("drop", item["path"]):
            raise DropItem("not wanted")
        fail_if_broken("pipeline", item["path"])
        return item

    def close_spider(self):
        fail_if_broken("close")


class FragileExporter(JsonLinesItemExporter):
    def export_item(self, item):
        fail_if_broken("export", item["path"])
        super().export_item(item)

    def finish_exporting(self):
        fail_if_broken("finish")


class FragileDownloads:
    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.crawler = crawler
        return middleware

    def process_request(self, request):
        fail_if_broken("process_request", path_of(request))

    def process_response(self, request, response):
        fail_if_broken("process_response", path_of(request))
        if is_broken("middleware-retry", path_of(request)):
            return get_retry_request(request, spider=self.crawler.spider) or response.replace(
                body=b""
            )
        return response


class FragileOutput(BaseSpiderMiddleware):
    def get_processed_item(self, item, response):
        fail_if_broken("spider-middleware", item["path"])
        return item


class Gazettes(scrapy.Spider):
    """Each word of a page is an item's file, or a link."""

    name = "gazettes"
    custom_settings = {
        "ITEM_PIPELINES": {
            "scrapy.pipelines.files.FilesPipeline": 1,
            "tests.journal.spiders.Copying": 2,
        },
        "FILES_STORE": "files",
    }

    async def start(self):
        yield Request(f"{self.base}/")

    def parse(self, response):
        for word in response.text.split():
            if word.endswith(".pdf"):
                yield {"page": path_of(response), "name": word, "file_urls": [self.base + word]}
            else:
                yield Request(self.base + word, dont_filter=True)


class Copying:
    def process_item(self, item):
        return {"page": item["page"], "name": item["name"], "whole": bool(item["files"])}


class Catalogue(scrapy.Spider):
    """Its start requests pass the dupefilter, as those of ``start_urls`` do."""

    name = "photos"

    async def start(self):
        fail_if_broken("start")
        for n in range(12):
            yield Request(f"{self.settings['SITE']}/list/{n}", dont_filter=True)
            if is_broken("lazy"):
                await sleep(15)

    def __init__(self):
        fail_if_broken("init")

    def parse(self, response):
        yield {"path": path_of(response)}
        if "/list/" in response.url:
            yield Request(response.url.replace("/list/", "/photo/"))


class Careless(scrapy.Spider):
    name = "careless"

    async def start(self):
        headers = {"X-Api-Key": "hunter2-hunter2"}
        yield Request(f"{self.base}/order", method="POST", headers=headers, errback=self.parse)

    def parse(self, response):
        raise ValueError(f"no answer for {response.request.headers}")


class Aborting(Links):
    name = "aborting"

    def parse(self, response):
        raise scrapy.exceptions.CloseSpider("login_failed", error=True)


class FullStorage:
    def __init__(self, uri, *, feed_options=None):
        pass

    def open(self, spider):
        return io.BytesIO()

    async def store(self, file):
        await sleep(30)
        raise OSError("the bucket is full")


class Secretive(scrapy.Spider):
    """Has credentials that no name's ending gives away. Each scope's key leads to a second page."""

    name = "secretive"

    async def start(self):
        for n in range(2):
            yield Request(f"{self.base}/{n}", meta={"resilience_scope": f"{self.key}-scope{n}"})
        body = urlencode({"u": "ann lee", "p": f"{self.key} form"})
        yield Request(f"{self.base}/login", self.parse_more, "PUT", body=body)
        yield Request(f"{self.base}/ticket?psw={self.key}-query&code=DE", self.parse_more)

    def parse(self, response):
        meta = {"resilience_scope": response.meta["resilience_scope"]}
        yield Request(f"{response.url}/more", self.parse_more, meta=meta)

    def parse_more(self, response):
        yield {"path": path_of(response), "scope": response.meta.get("resilience_scope")}


class Collecting(scrapy.Spider):
    """Changes what its request carries before it can fail."""

    name = "collecting"
    padding = 0

    async def start(self):
        item = {"tags": ["first"], "padding": "x" * int(self.padding)}
        yield Request(f"{self.base}/", meta={"shelf": "teas"}, cb_kwargs={"item": item})

    def parse(self, response, item):
        item["tags"].append(response.meta.pop("shelf", None))
        fail_if_broken("callback")
        yield {"tags": item["tags"]}

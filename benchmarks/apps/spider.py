"""An ordinary CrawlSpider. It runs in a process of its own, and knows nothing of the add-on."""

import json
import re

from scrapy import FormRequest, Request
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule


class SiteSpider(CrawlSpider):
    name = "site"
    allowed_domains = ["127.0.0.1"]

    def __init__(self, site, **kwargs):
        self.site = json.loads(site)
        self.url, self.login = self.site["url"], self.site["login"]
        links = LinkExtractor(allow=f"^{re.escape(self.url)}/", deny=self.site["deny"])
        self.rules = [Rule(links, callback="parse_page", follow=True)]
        super().__init__(**kwargs)

    async def start(self):
        if self.login:
            yield Request(self.url + self.login["path"], self.log_in, dont_filter=True)
        else:
            yield self.first_page()

    def log_in(self, response):
        form = response.css(self.login["form"])
        hidden = form.css("input[type=hidden]")
        fields = {field.attrib["name"]: field.attrib.get("value", "") for field in hidden}
        action = response.urljoin(form.attrib["action"])
        yield FormRequest(action, self.first_page, formdata=fields | self.login["fields"])

    def first_page(self, response=None):
        return Request(self.url + self.site["start"], dont_filter=True)

    def parse_page(self, response):
        item = {"path": response.url.removeprefix(self.url)}
        if b"html" in response.headers.get("Content-Type", b""):
            text = " ".join(response.css(f"{self.site['content']} ::text").getall())
            item["title"] = response.css("title::text").get()
            item["facts"] = sorted(set(re.findall(r"fact\d{6}", text)))
            item["user"] = self.login and response.css(f"{self.login['user']}::text").get()
        yield item
